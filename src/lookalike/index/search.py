"""Searching a snapshot of an index. Where the encoder has been exported, this imports no torch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.export.fits import is_marked, is_of_another_fit, mark_of_row
from lookalike.files import bytes_digest, file_digest
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import encode_photos
from lookalike.index.filters import Where, known_column, make_filter, typed
from lookalike.index.hits import Hit, Options
from lookalike.index.items import ID, Item, cell, short_digest
from lookalike.index.storage.catalogue import tie
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import Layout, stored_classes
from lookalike.index.views import View, Views
from lookalike.reranking.base import Context, Reranker
from lookalike.reranking.names import reranker_of
from lookalike.search import Codes, Descriptors, Signatures, concatenate, reference
from lookalike.search.codebook import as_query, text_queries
from lookalike.search.ranking import Ranking
from lookalike.threads import chunks

_QUERIES_AT_ONCE = 256

Query = ImageSource | np.ndarray | str | Item  # a text is words, and an item stands for its stored signature


class OtherFit(LookalikeError):
    pass


class Searcher:
    """Threads may share it. `views` may be those of an earlier snapshot's, whose work is then not done again."""

    def __init__(self, snapshot: Snapshot, views: Views | None = None) -> None:
        self.snapshot = snapshot
        self.views = views or Views()

    def search(self, queries: Sequence[Query], options: Options) -> list[list[Hit]]:
        self._require_fit(options.fit, "The query")
        view, depth = self.view(options.where), options.offset + options.k
        grouping = None if options.grouping is None else known_column(options.grouping, self.snapshot.columns)
        if options.min_score and is_marked(float(options.min_score)) and any(isinstance(each, str) for each in queries):
            raise LookalikeError(
                "That min_score was suggested for pictures, and a text scores far lower. Leave it out."
            )
        answers, encoded = [], self.encode(queries)
        for part in chunks(queries, _QUERIES_AT_ONCE):
            own_items = [self._own_item(query, view) for query in part]
            signatures = list(map(self._with_stored_bits, islice(encoded, len(part)), own_items))
            ranking = Ranking(view, concatenate([_without_exponent(each) for each in signatures]))  # type: ignore[arg-type]
            ranking = self._reranked(ranking, part, options.rerank) if options.rerank and len(view) else ranking
            positions, scores = ranking.search(np.arange(len(part)), depth)
            for row, (own, query) in enumerate(zip(own_items, signatures, strict=True)):
                best = dict(zip(positions[row].tolist(), scores[row].tolist(), strict=True))
                answers.append(
                    self._answer(ranking.of_queries(slice(row, row + 1)), query, own, best, options, grouping)
                )
        return answers

    def doubts(self, queries: Sequence[Query], options: Options) -> Iterator[str]:
        """What the user should know of these answers."""
        encoder = self.snapshot.header.encoder
        rows = (query.ravel() for query in queries if isinstance(query, np.ndarray))
        if options.fit is None and any(mark_of_row(row) is None for row in rows):
            yield (
                "The query's row does not show which fit it is of, as it was not left as encode gave it. "
                f"If it is of this index's, give fit={encoder.fit}."
            )
        if options.min_score is not None and is_of_another_fit(float(options.min_score), encoder.fits):
            yield f"min_score={options.min_score} was suggested for another fit of the index. Ask for a new one."

    def like(self, item: Item) -> Query:
        """A code's query holds more than is stored, so its picture is used where that is at hand."""
        path = self.snapshot.path_of(item)
        return item if isinstance(self.snapshot.signatures, Descriptors) or not path.is_file() else ImageSource(path)

    def encode(self, queries: Sequence[Query]) -> Iterator[Signatures]:
        """One at a time, so that a query's hits do not depend on the others. The next is decoded meanwhile."""
        encoder, layout = self.snapshot.encoder.for_queries, self.snapshot.header.layout
        pictures = ([query] for query in queries if isinstance(query, ImageSource))
        encoded = encode_photos(encoder.queries, pictures, encoder.metadata.preprocessing)
        for query in queries:
            if isinstance(query, ImageSource):
                if Layout.like(signature := next(encoded).whole(), layout.feature_bytes) != layout:
                    raise damaged(self.snapshot.index, FOREIGN_SIGNATURES)
                yield signature
            elif isinstance(query, str):
                yield self._from_text(query)
            else:
                yield self._from_row(query) if isinstance(query, np.ndarray) else self._from_stored(query)

    def view(self, where: Where | None = None) -> View:
        return self.views.get(self.snapshot, make_filter(where, self.snapshot.columns))

    def _require_fit(self, fit: str | None, what: str) -> None:
        if fit is not None and fit not in (encoder := self.snapshot.header.encoder).fits:
            raise OtherFit(
                f"{what} is of the fit {fit}, and the index is of {encoder.fit}: another model, or fitted again since. "
                "Encode the picture again with lookalike.load(INDEX)."
            )

    def _from_stored(self, item: Item) -> Signatures:
        encoder = self.snapshot.encoder
        num_classes = len(encoder.for_queries.metadata.class_names)
        return as_query(self.snapshot.signatures[[item.number]], lambda: encoder.codebook, num_classes)

    def _from_text(self, text: str) -> Signatures:
        encoder = self.snapshot.encoder
        return text_queries(encoder.for_text(text), self.snapshot.signatures, lambda: encoder.codebook)

    def _from_row(self, row: np.ndarray) -> Descriptors:
        stored = self.snapshot.signatures
        if not isinstance(stored, Descriptors):
            raise LookalikeError("Only an index of float descriptors takes a row as a query. Give the picture itself.")
        dim, is_row = stored.vectors.shape[1], row.dtype.kind == "f" and row.shape[:-1] in ((), (1,)) and row.ndim
        if mark := is_row and mark_of_row(row.ravel()):
            self._require_fit(mark.fit, "The query's row")
        if not is_row or row.size != dim:
            raise LookalikeError(
                f"The query is an ndarray of {row.dtype} {row.shape}, and this index takes a row of {dim} floats. "
                "Give a picture, or a row of lookalike.load(INDEX).encode, loaded after the last update."
            )
        if not 0 < (length := float(np.linalg.norm(row.astype(np.float64)))) < math.inf:
            raise LookalikeError("The query's row is all zeros, or not finite. Give a row that encode gave.")
        vectors = (row if abs(length - 1) < 1e-4 else row / length).astype(np.float32).reshape(1, dim)
        return Descriptors(vectors, np.array([mark.exponent], np.float32) if mark else None)

    def _reranked(self, ranking: Ranking, queries: Sequence[Query], rerank: str | Reranker) -> Ranking:
        snapshot, encoder = self.snapshot, self.snapshot.encoder

        def picture(number: int) -> ImageSource:
            return ImageSource(snapshot.path_of(*snapshot.numbered([number])))

        sources = [picture(query.number) if isinstance(query, Item) else query for query in queries]
        context = Context(
            [source if isinstance(source, ImageSource) else None for source in sources],
            picture,
            lambda: encoder.on_best_device,
            lambda: encoder.codebook,
            len(encoder.for_queries.metadata.class_names),
        )
        return reranker_of(rerank)(ranking, context)

    def _answer(
        self,
        ranking: Ranking,
        query: Signatures,
        own: int | None,
        best: dict[int, float],
        options: Options,
        grouping: str | None,
    ) -> list[Hit]:
        """`ranking` is this query's alone, and `best` are its first scores, by number."""
        least = -math.inf if options.min_score is None else options.min_score
        depth = wanted = options.offset + options.k
        first = {}
        if own is not None and ranking.shortlist is None:  # it leads where it ties for first: photos can share a code
            (score,) = reference.scores(ranking.queries, self.snapshot.signatures[[own]], ranking.gallery.rule)
            first = {own: float(score)} if score == max(best.values()) else {}
        while True:
            shown = {
                number: score if options.rerank else shown_score(score, query)
                for number, score in (first | best).items()
            }
            scores = {number: score for number, score in shown.items() if score >= least}
            items = self.snapshot.numbered(scores)
            items = _first_of_each(items, grouping) if grouping else items
            if len(items) >= wanted or len(scores) < depth:
                return self._hits(ranking, items[options.offset : wanted], scores)
            depth *= 8
            best = dict(zip(*(part[0].tolist() for part in ranking.search(np.arange(1), depth)), strict=True))

    def _own_item(self, query: Query, view: View) -> int | None:
        """The number of the query's own file or, failing that, of a copy."""
        if isinstance(query, Item):
            return query.number if query.number in view else None
        content = query.content if isinstance(query, ImageSource) and not query.box else None
        if not isinstance(content, Path | bytes):
            return None
        try:
            digest = file_digest(content) if isinstance(content, Path) else bytes_digest(content)
        except OSError:
            return None  # decoding it says why
        copies = sorted(self.snapshot.showing([short_digest(digest)]), key=lambda copy: tie(copy.name))
        if isinstance(content, Path):
            copies.sort(key=lambda copy: self.snapshot.path_of(copy).resolve() != content.resolve())
        return next((copy.number for copy in copies if copy.number in view), None)

    def _with_stored_bits(self, query: Signatures, own: int | None) -> Signatures:
        """An indexed photo keeps its code, though another precision may put a bit on the other side of a near-tie."""
        stored = self.snapshot.signatures
        if own is None or not isinstance(query, Codes) or not isinstance(stored, Codes):
            return query
        return replace(query, bits=stored.bits[[own]])

    def _hits(self, ranking: Ranking, items: list[Item], scores: dict[int, float]) -> list[Hit]:
        explanations = self._explanations(ranking, np.array([item.number for item in items], np.int64))
        regions = ranking.matched(0)
        return [
            as_hit(self.snapshot, item, scores[item.number], region=regions.get(item.number), **explanation)
            for item, explanation in zip(items, explanations, strict=True)
        ]

    def _explanations(self, ranking: Ranking, numbers: np.ndarray) -> list[dict[str, Any]]:
        """What HDSH's hits have besides."""
        classes = stored_classes(stored := self.snapshot.signatures[numbers])
        if classes is None or not len(numbers):
            return [{}] * len(numbers)
        names = self.snapshot.encoder.for_queries.metadata.class_names
        parts = reference.parts(ranking.queries, stored, ranking.gallery.rule)
        return [
            {
                "code_similarity": float(by_code),
                "class_similarity": float(by_class),
                "predicted_class": names[likeliest],
            }
            for by_code, by_class, likeliest in zip(*parts, classes[:, 0], strict=True)
        ]


def as_hit(index: Snapshot, item: Item, score: float, **more: Any) -> Hit:
    described: dict[str, Any] = {
        "labels": item.labels,
        "fields": item.fields,
        "id": item.id,
        "picture": item.picture.hex(),
    }
    return Hit(index.place_of(item), item.name, ", ".join(item.labels) or None, score, **described, **more)


def shown_score(score: float, query: Signatures) -> float:
    """A novel query's scores are lowered, in their order. Its own picture keeps 1."""
    has_exponent = isinstance(query, Descriptors) and query.exponents is not None
    return score ** float(query.exponents[0]) if has_exponent and 0 < score < 1 else score  # type: ignore[union-attr, index]


def _without_exponent(query: Signatures) -> Signatures:
    return query.stored() if isinstance(query, Descriptors) else query


def _first_of_each(items: list[Item], column: str) -> list[Item]:
    """Those that have no value all stay."""
    met: set[object] = set()
    firsts = []
    for item in items:
        values = {typed(column, text) for text in cell(item.values, column) or [item.id] * (column == ID)}
        if not values or not met.issuperset(values):
            firsts.append(item)
            met |= values
    return firsts
