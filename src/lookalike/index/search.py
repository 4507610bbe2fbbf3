"""Searching a snapshot of an index. Where the encoder has been exported, this imports no torch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lookalike.errors import LookalikeError, require_count
from lookalike.export.fits import is_marked, is_of_another_fit, mark_of_row
from lookalike.files import bytes_digest, file_digest
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import encode_photos
from lookalike.index.filters import Where, known_column, make_filter
from lookalike.index.grouping import first_of_each
from lookalike.index.hits import AUTO, Hit, Options, as_hits, shown_score
from lookalike.index.identify.answers import Identification, Judge
from lookalike.index.identify.calibration import Suggestion
from lookalike.index.items import Item, short_digest
from lookalike.index.storage.catalogue import tie
from lookalike.index.storage.damage import FOREIGN_SIGNATURES, damaged
from lookalike.index.storage.snapshot import Snapshot
from lookalike.index.storage.vectors import Layout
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
    """Threads may share it. What an `earlier` snapshot's searcher has built is not built again."""

    def __init__(self, snapshot: Snapshot, earlier: "Searcher | None" = None) -> None:
        self.snapshot = snapshot
        self._views: Views = earlier._views if earlier else Views()
        self.judge: Judge = earlier.judge if earlier else Judge()

    def search(
        self, queries: Sequence[Query], options: Options, encoded: Iterable[Signatures] | None = None
    ) -> list[list[Hit]]:
        """`encoded` is what `encode` gave for these queries, if that is at hand."""
        self._require_fit(options.fit, "The query")
        view, least = self.view(options.where), options.min_score
        grouping = None if options.grouping is None else known_column(options.grouping, self.snapshot.columns)
        if least and any(isinstance(each, str) for each in queries) and (least == AUTO or is_marked(float(least))):
            raise LookalikeError(
                "That min_score was suggested for pictures, and a text scores far lower. Leave it out."
            )
        view, encoded = view.exactly() if options.exact else view, iter(encoded or self.encode(queries))
        answers: list[list[Hit]] = []
        for part in chunks(queries, _QUERIES_AT_ONCE):
            own_items = [self._own_item(query, view) for query in part]
            signatures = list(map(self._with_stored_bits, islice(encoded, len(part)), own_items))
            ranking = Ranking(view, concatenate([each.without_exponents() for each in signatures]))  # type: ignore[arg-type]
            ranking = self._reranked(ranking, part, options.rerank) if options.rerank and len(view) else ranking
            positions, scores = ranking.search(slice(None), options.offset + options.k)
            for row, (own, query) in enumerate(zip(own_items, signatures, strict=True)):
                if least == AUTO and own is None and not self.judge.is_match(self.view(), query):
                    answers.append([])
                    continue
                alone = ranking if len(part) == 1 else ranking.of_queries(slice(row, row + 1))
                answers.append(self._answer(alone, query, own, positions[row], scores[row], options, grouping))
        return answers

    def identify(self, queries: Sequence[Query], k: int, fit: str | None = None) -> list[Identification]:
        require_count("k", k)
        self._require_fit(fit, "The query")
        return [self.judge.identify(self.view(), query, k) for query in self.encode(queries)]

    def suggestion(self) -> Suggestion:
        return self.judge.suggestion(self.view())

    def doubts(self, queries: Sequence[Query], options: Options) -> Iterator[str]:
        """What the user should know of these answers."""
        encoder = self.snapshot.header.encoder
        rows = (query.ravel() for query in queries if isinstance(query, np.ndarray))
        if options.fit is None and any(mark_of_row(row) is None for row in rows):
            yield (
                "The query's row does not show which fit it is of, as it was not left as encode gave it. "
                f"If it is of this index's, give fit={encoder.fit}."
            )
        if (least := options.min_score) is None or least == AUTO:
            return
        if is_of_another_fit(float(least), encoder.fits):
            yield f"min_score={least} was suggested for another fit of the index. Ask for a new one."
        elif self.snapshot.state.has_had_another_model and options.fit is None and not is_marked(float(least)):
            yield (
                f"The index has had another model, whose scores differ. If min_score={least} is meant for this one, "
                f"give fit={encoder.fit} with it. min_score=auto holds for any model."
            )

    def like(self, item: Item) -> Query:
        """A code's query holds more than is stored, so its picture is used where that is at hand."""
        path = self.snapshot.path_of(item)
        is_whole = isinstance(self.snapshot.header.layout.example, Descriptors)
        return item if is_whole or not path.is_file() else ImageSource(path)

    def encode(self, queries: Sequence[Query]) -> Iterator[Signatures]:
        """One at a time, so that a query's hits do not depend on the others. The next is decoded meanwhile."""
        encoder, layout = self.snapshot.encoder, self.snapshot.header.layout
        pictures = ([query] for query in queries if isinstance(query, ImageSource))
        encoded = encode_photos(
            lambda images: encoder.for_queries.queries(images), pictures, encoder.metadata.preprocessing
        )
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
        return self._views.get(self.snapshot, make_filter(where, self.snapshot.columns))

    def _require_fit(self, fit: str | None, what: str) -> None:
        if fit is not None and fit not in (encoder := self.snapshot.header.encoder).fits:
            raise OtherFit(
                f"{what} is of the fit {fit}, and the index is of {encoder.fit}: another model, or fitted again since. "
                "Encode the picture again with lookalike.load(INDEX)."
            )

    def _from_stored(self, item: Item) -> Signatures:
        encoder = self.snapshot.encoder
        num_classes = len(encoder.metadata.class_names)
        return as_query(self.snapshot.signatures[[item.number]], lambda: encoder.codebook, num_classes)

    def _from_text(self, text: str) -> Signatures:
        encoder = self.snapshot.encoder
        return text_queries(encoder.for_text(text), self.snapshot.header.layout.example, lambda: encoder.codebook)

    def _from_row(self, row: np.ndarray) -> Descriptors:
        stored = self.snapshot.header.layout.example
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
            len(encoder.metadata.class_names),
        )
        return reranker_of(rerank)(ranking, context)

    def _answer(
        self,
        ranking: Ranking,
        query: Signatures,
        own: int | None,
        numbers: np.ndarray,
        scores: np.ndarray,
        options: Options,
        grouping: str | None,
    ) -> list[Hit]:
        """`ranking` is this query's alone, and has given these first hits. It is asked on until enough are left."""
        depth = wanted = options.offset + options.k
        while True:
            if own is not None and ranking.shortlist is None and self._plain_scores(ranking, [own])[0] == scores[0]:
                # It leads where it ties for first: photos can share a code.
                numbers, scores = np.append(own, numbers[numbers != own]), np.append(scores[0], scores[numbers != own])
            is_last, kept = len(numbers) < depth, numbers
            if options.min_score not in (None, AUTO):  # a re-ranker's scores are on another scale, and cannot judge
                plain = scores if ranking.shortlist is None else self._plain_scores(ranking, numbers)
                passes = np.array([shown_score(score, query) for score in plain.tolist()]) >= options.min_score
                is_past_shortlist = ranking.shortlist is None or depth > ranking.shortlist.positions.shape[1]
                is_last, kept = is_last or (is_past_shortlist and not passes[-1]), numbers[passes]
            if grouping:
                items = first_of_each(self.snapshot, kept, grouping, wanted)
            else:
                items = self.snapshot.numbered(kept[:wanted].tolist())
            if len(items) >= wanted or is_last:
                break
            depth *= 8
            numbers, scores = (part[0] for part in ranking.search(slice(None), depth))
        shown = dict(zip(numbers.tolist(), scores.tolist(), strict=True))
        if not options.rerank:
            shown = {item.number: shown_score(shown[item.number], query) for item in items}
        return as_hits(self.snapshot, ranking.queries, shown, items[options.offset :], ranking.matched(0))

    def _plain_scores(self, ranking: Ranking, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        return reference.scores(ranking.queries, self.snapshot.signatures[numbers], ranking.gallery.rule)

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
        if own is None or not isinstance(query, Codes):
            return query
        return replace(query, bits=self.snapshot.signatures[[own]].bits)  # type: ignore[union-attr]
