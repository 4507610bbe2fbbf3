"""Searching a snapshot of an index. Where the encoder has been exported, this imports no torch."""

import hashlib
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import encode_photos
from lookalike.index.filters import Filter, Where, make_filter
from lookalike.index.storage.catalogue import DIGEST_LENGTH, Entry
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged
from lookalike.index.storage.folder import Snapshot
from lookalike.index.storage.vectors import SignatureFile, stored_classes
from lookalike.search import Codes, Descriptors, Gallery, Signatures, concatenate, reference
from lookalike.search.ranking import Ranking
from lookalike.threads import chunks

RERANKINGS = ("aqe", "qam", "qam_channels")

_GALLERIES_KEPT = 4
_QUERIES_AT_ONCE = 256

Query = ImageSource | np.ndarray


@dataclass(frozen=True)
class Hit:
    """A photo that a search found.

    Attributes:
        name: its path, relative to the photos' folder. That of a photo added from elsewhere is absolute.
        label: its label, or its several labels with commas between them. `labels` has them apart.
        code_similarity: with `class_similarity`, the two parts of HDSH's score.
        predicted_class: its likeliest class, by HDSH.
        fields: its cells in the manifest's other columns, or what `add` was given.
    """

    path: Path
    name: str
    label: str | None
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    labels: tuple[str, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)


def as_json(hit: Hit) -> dict[str, Any]:
    more = {"path": str(hit.path), "labels": hit.labels if len(hit.labels) > 1 else None, "fields": hit.fields or None}
    return {name: value for name, value in (asdict(hit) | more).items() if value is not None or name == "label"}


@dataclass(frozen=True)
class Options:
    k: int = 10
    where: Where | None = None
    min_score: float | None = None
    one_per_label: bool = False
    rerank: str | None = None

    def __post_init__(self) -> None:
        require_count("k", self.k)
        if self.rerank is not None:
            require_choice("rerank", self.rerank, RERANKINGS)
        score = self.min_score
        if score is not None and (isinstance(score, bool) or not isinstance(score, Real) or math.isnan(score)):
            raise LookalikeError(f"min_score={score} does not work: give a number. `lookalike info` suggests one.")


class Searcher:
    """Threads may share it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._galleries: dict[Filter, Gallery] = {}
        self._lock = threading.Lock()

    def search(self, queries: Sequence[Query], options: Options) -> list[list[Hit]]:
        gallery = self.gallery(options.where)
        if options.rerank and not isinstance(gallery.signatures, Descriptors):
            raise LookalikeError("Re-ranking needs float descriptors, and this model gives codes. Leave rerank out.")
        answers, encoded = [], self.encode(queries)
        for part in chunks(queries, _QUERIES_AT_ONCE):
            signatures = list(islice(encoded, len(part)))
            own_files = [self._own_file(query, gallery) for query in part]
            ranking = Ranking(gallery, concatenate(list(map(self._with_stored_bits, signatures, own_files))))
            ranking = self._reranked(ranking, part, options.rerank) if options.rerank and len(gallery) else ranking
            positions, scores = ranking.search(np.arange(len(part)), options.k)
            for row, own in enumerate(own_files):
                best = dict(zip(positions[row].tolist(), scores[row].tolist(), strict=True))
                answers.append(self._answer(ranking.of_queries(slice(row, row + 1)), own, best, options))
        return answers

    def encode(self, queries: Sequence[Query]) -> Iterator[Signatures]:
        """One at a time, so that a query's hits do not depend on the others. The next is decoded meanwhile."""
        encoder, stored = self.snapshot.encoder.for_queries, self.snapshot.header.signatures
        pictures = ([query] for query in queries if isinstance(query, ImageSource))
        encoded = encode_photos(encoder.queries, pictures, encoder.metadata.preprocessing)
        for query in queries:
            signature = self._from_row(query) if isinstance(query, np.ndarray) else next(encoded).whole()
            if SignatureFile.like(signature, stored.name) != stored:
                raise damaged(self.snapshot.catalogue.index, FOREIGN_SIGNATURES)
            yield signature

    def gallery(self, where: Where | None = None) -> Gallery:
        """Of the photos that match. Its positions are their ids."""
        wanted = make_filter(where, self.snapshot.catalogue.state.columns)
        with self._lock:
            gallery = self._galleries.pop(wanted, None)
            self._galleries[wanted] = gallery = self._make_gallery(wanted) if gallery is None else gallery
            for unused in [other for other in self._galleries if other][:-_GALLERIES_KEPT]:
                del self._galleries[unused]
            return gallery

    def _make_gallery(self, wanted: Filter) -> Gallery:
        snapshot, metadata = self.snapshot, self.snapshot.encoder.for_queries.metadata
        classes = stored_classes(snapshot.signatures)
        if classes is not None and classes.max(initial=0) >= len(metadata.class_names):  # the kernels check no bounds
            raise damaged(snapshot.catalogue.index, FOREIGN_SIGNATURES)
        ids = snapshot.catalogue.ids(dict(wanted))
        try:
            return Gallery(snapshot.signatures, metadata.rule, among=ids)
        except LookalikeError as error:
            raise damaged(snapshot.catalogue.index, FOREIGN_SIGNATURES) from error

    def _from_row(self, row: np.ndarray) -> Descriptors:
        stored = self.snapshot.signatures
        if not isinstance(stored, Descriptors):
            raise LookalikeError("Only an index of float descriptors takes a row as a query. Give the picture itself.")
        dim = stored.vectors.shape[1]
        if row.dtype.kind != "f" or row.shape not in ((dim,), (1, dim)):
            raise LookalikeError(
                f"The query is an ndarray of {row.dtype} {row.shape}, and this index takes a row of {dim} floats. "
                "Give a picture, or a row of lookalike.load(INDEX).encode, loaded after the last update."
            )
        if not 0 < (length := float(np.linalg.norm(row.astype(np.float64)))) < math.inf:
            raise LookalikeError("The query's row is all zeros, or not finite. Give a row that encode gave.")
        return Descriptors((row if abs(length - 1) < 1e-4 else row / length).astype(np.float32).reshape(1, dim))

    def _reranked(self, ranking: Ranking, queries: Sequence[Query], rerank: str) -> Ranking:
        if rerank == "aqe":
            return ranking.expanded()
        from lookalike.reranking import (
            RERANKERS,
            Pictures,  # these look at the regions' features, in torch
        )

        if len(sources := [query for query in queries if isinstance(query, ImageSource)]) < len(queries):
            raise LookalikeError(f"rerank={rerank} looks at the query's regions. Give the picture, not its row.")
        snapshot, encoder = self.snapshot, self.snapshot.encoder.on_best_device
        RERANKERS[rerank].check(encoder)

        def photo(row: int) -> ImageSource:
            return ImageSource(snapshot.photos / snapshot.catalogue.entries([row])[0].name)

        return RERANKERS[rerank](ranking, encoder, Pictures(sources, photo, cached=False))

    def _answer(self, ranking: Ranking, own: int | None, best: dict[int, float], options: Options) -> list[Hit]:
        """`ranking` is this query's alone, and `best` are its first k scores, by id."""
        least, depth = -math.inf if options.min_score is None else options.min_score, options.k
        first = {}
        if own is not None and ranking.shortlist is None:  # it leads where it ties for first: photos can share a code
            (score,) = reference.scores(ranking.queries, ranking.gallery.signatures[[own]], ranking.gallery.rule)
            first = {own: float(score)} if score == max(best.values()) else {}
        while True:
            scores = {row: score for row, score in (first | best).items() if score >= least}
            entries = self.snapshot.catalogue.entries(scores)
            entries = _first_of_each_label(entries) if options.one_per_label else entries
            if len(entries) >= options.k or len(scores) < depth:
                return self._hits(ranking, entries[: options.k], scores)
            depth *= 8
            best = dict(zip(*(part[0].tolist() for part in ranking.search(np.arange(1), depth)), strict=True))

    def _own_file(self, query: Query, gallery: Gallery) -> int | None:
        """The id of the query's own file or, failing that, of a copy."""
        content = query.content if isinstance(query, ImageSource) and not query.box else None
        if not isinstance(content, Path | bytes):
            return None
        digest = file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
        copies = self.snapshot.catalogue.copies(digest[:DIGEST_LENGTH].encode())
        if isinstance(content, Path):
            copies.sort(key=lambda copy: (self.snapshot.photos / copy.name).resolve() != content.resolve())
        return next((copy.id for copy in copies if copy.id in gallery.positions), None)

    def _with_stored_bits(self, query: Signatures, own: int | None) -> Signatures:
        """An indexed photo keeps its code, though another precision may put a bit on the other side of a near-tie."""
        stored = self.snapshot.signatures
        if own is None or not isinstance(query, Codes) or not isinstance(stored, Codes):
            return query
        return replace(query, bits=stored.bits[[own]])

    def _hits(self, ranking: Ranking, entries: list[Entry], scores: dict[int, float]) -> list[Hit]:
        photos = self.snapshot.photos
        explanations = self._explanations(ranking, np.array([entry.id for entry in entries], np.int64))
        return [
            Hit(
                photos / entry.name,
                entry.name,
                entry.label,
                scores[entry.id],
                labels=entry.labels,
                fields=dict(entry.fields),
                **explanation,
            )
            for entry, explanation in zip(entries, explanations, strict=True)
        ]

    def _explanations(self, ranking: Ranking, ids: np.ndarray) -> list[dict[str, Any]]:
        """What HDSH's hits have besides."""
        classes = stored_classes(self.snapshot.signatures[ids])
        if classes is None or not len(ids) or isinstance(ranking.queries, Descriptors):
            return [{}] * len(ids)
        names = self.snapshot.encoder.for_queries.metadata.class_names
        return [
            {
                "code_similarity": float(by_code),
                "class_similarity": float(by_class),
                "predicted_class": names[likeliest],
            }
            for by_code, by_class, likeliest in zip(
                *ranking.gallery.explain(ranking.queries, ids), classes[:, 0], strict=True
            )
        ]


def _first_of_each_label(entries: list[Entry]) -> list[Entry]:
    met: set[str] = set()
    firsts = []
    for entry in entries:
        if not entry.labels or not met.issuperset(entry.labels):
            firsts.append(entry)
            met.update(entry.labels)
    return firsts
