"""`PhotoIndex`: searching an index, and changing its items. Searching imports no torch."""

import os
import threading
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.data.sources.addresses import is_address
from lookalike.errors import LookalikeError, LookalikeWarning, suggestion
from lookalike.files import as_path
from lookalike.images.decode import Box, Picture, is_picture, source_of
from lookalike.index import edits
from lookalike.index.additions import Addition, as_edits, as_id
from lookalike.index.exports import export_arrays
from lookalike.index.filters import Value, Where
from lookalike.index.hits import AUTO, Hit, MinScore, Options
from lookalike.index.identify.answers import Identification
from lookalike.index.identify.calibration import Suggestion
from lookalike.index.search import Query, Searcher
from lookalike.index.storage.folder import IndexStore
from lookalike.reranking.base import Reranker

Id = str | int | os.PathLike[str]
Labels = Value | Collection[Value] | None
Fields = Mapping[str, Value | Collection[Value] | None]

_ADDITION_KEYS = ("path", "label", "fields", "id")


class PhotoIndex:
    """An index as it was when opened. Others' changes show after `reload`, or its own next one. Threads may share it.

    Example:
        ```python
        names = [hit.name for hit in PhotoIndex("photos.index").search("query.jpg", k=2)]
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._store = IndexStore(as_path("The index", path).absolute(), to_search=True)
        self._searcher = Searcher(self._store.read_finished())
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._searcher.snapshot)

    @property
    def fit(self) -> str:
        """The identity of its encoder. Rows and scores of another fit mean nothing here."""
        return self._searcher.snapshot.header.encoder.fit

    def search(
        self,
        query: Picture | np.ndarray,
        k: int = 10,
        *,
        box: Box | None = None,
        one_per_label: bool = False,
        rerank: str | Reranker | None = None,
        where: Where | None = None,
        min_score: MinScore = None,
        group_by: str | None = None,
        offset: int = 0,
        fit: str | None = None,
        exact: bool = False,
    ) -> list[Hit]:
        """The `k` photos most like the query, best first.

        Args:
            query: a file's path, its bytes, a PIL image or, for float descriptors, a row that `encode` gave.
            box: left, top, right and bottom, in pixels of the upright picture: search for this part alone.
            one_per_label: keep only each label's best photo. Photos without a label all stay.
            rerank: a `Reranker`, or the name of one: geometric, geometric_qe, alpha_qe, aqe, diffusion, qam or
                qam_channels.
            where: only photos with these values, by column, or by "label". A list allows any of its values.
                `{"price": {"gte": 5, "lt": 10}}` is a range; there are also `lte`, `gt` and `not`.
            min_score: leave out hits that score less before any re-ranking. No hit then means "no match". "auto"
                gives no hit where `identify` would answer unknown, and holds for any model.
            group_by: keep only the best photo for each value of this column. Photos without a value all stay.
            offset: pass over so many hits, for a later page.
            fit: refuse unless the index is of this one. A row that `encode` gave carries its own.
            exact: read all of an index that was made with `recall`, and not only the nearest cells.
        """
        if isinstance(query, list | tuple | set):
            raise LookalikeError("A query is one picture. For several, call search with each, or search_many.")
        options = Options(k, where, min_score, one_per_label, rerank, group_by, offset, fit, exact)
        return self._search([_query(query, "The query", box)], options)[0]

    def search_many(
        self,
        queries: Iterable[Picture | np.ndarray],
        k: int = 10,
        *,
        one_per_label: bool = False,
        rerank: str | Reranker | None = None,
        where: Where | None = None,
        min_score: MinScore = None,
        group_by: str | None = None,
        offset: int = 0,
        fit: str | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """What `search` gives for each query, in their order. The array that `encode` gave is such a list."""
        is_row = isinstance(queries, np.ndarray) and queries.ndim == 1 and queries.dtype.kind == "f"
        if is_row or is_picture(queries) or not isinstance(queries, Iterable):
            raise LookalikeError("search_many takes a list of queries. For one, call search.")
        options = Options(k, where, min_score, one_per_label, rerank, group_by, offset, fit, exact)
        return self._search([_query(query, f"queries[{place}]") for place, query in enumerate(queries)], options)

    def search_text(
        self,
        text: str,
        k: int = 10,
        *,
        one_per_label: bool = False,
        rerank: str | Reranker | None = None,
        where: Where | None = None,
        min_score: MinScore = None,
        group_by: str | None = None,
        offset: int = 0,
        exact: bool = False,
    ) -> list[Hit]:
        """As `search`, for words. The backbone must be CLIP or SigLIP. Scores are far lower than a picture's."""
        if not isinstance(text, str):
            raise LookalikeError(f"search_text takes one text, not a {type(text).__name__}.")
        options = Options(k, where, min_score, one_per_label, rerank, group_by, offset, exact=exact)
        return self._search([text], options)[0]

    def identify(self, query: Picture | np.ndarray, k: int = 5, *, box: Box | None = None) -> Identification:
        """The label that the query shows, or unknown, with the `k` likeliest labels. The arguments are `search`'s."""
        return self._ready().identify([_query(query, "The query", box)], k)[0]

    def identify_many(self, queries: Iterable[Picture | np.ndarray], k: int = 5) -> list[Identification]:
        """What `identify` gives for each query, in their order."""
        asked = [_query(query, f"queries[{place}]") for place, query in enumerate(_several("identify_many", queries))]
        return self._ready().identify(asked, k)

    def add(
        self,
        path: str | os.PathLike[str] | bytes,
        label: Labels = None,
        fields: Fields | None = None,
        *,
        id: str | int | None = None,
    ) -> str:
        """Index one photo. Returns its name, or its `id`. It is on disk when this returns.

        For a photo that is indexed already, what is given replaces what it had, and the rest stays.

        Args:
            path: a file, which stays where it is. With `id`, it may be a file's bytes.
            label: one, or a list of them.
            fields: its values in other columns. They are stored as text, and None clears one.
            id: the index then keeps its own copy of the picture, under this id.
        """
        return self.add_many([{"path": path, "label": label, "fields": fields, "id": id}])[0]

    def add_many(self, photos: Iterable[str | os.PathLike[str] | Mapping[str, Any]]) -> list[str]:
        """As `add` for each, in one change: if one fails, none is added.

        Args:
            photos: paths, or dicts of `add`'s arguments, such as `{"path": "a.jpg", "fields": {"sku": 7}}`.
        """
        given = [photo if isinstance(photo, Mapping) else {"path": photo} for photo in _several("add_many", photos)]
        for key in (key for photo in given for key in photo if key not in _ADDITION_KEYS):
            raise LookalikeError(
                f"add_many takes path, label, fields and id, not {key}.{suggestion(key, _ADDITION_KEYS)}"
            )
        return self._edit([Addition.of(*map(photo.get, _ADDITION_KEYS)) for photo in given]).names

    def set_fields(self, id: Id, fields: Fields, label: Labels = None) -> None:
        """Change an item's values, by its id, name or path. The others stay. This needs no picture, and no torch."""
        self._edit(changes=[(as_id(id), as_edits(label, fields))])

    def set_fields_many(self, fields_by_id: Mapping[Id, Fields]) -> None:
        """As `set_fields` for each, in one change."""
        if not isinstance(fields_by_id, Mapping):
            raise LookalikeError('set_fields_many takes the fields by id, as in {"a.jpg": {"price": 7}}.')
        self._edit(changes=[(as_id(id), as_edits(None, fields)) for id, fields in fields_by_id.items()])

    def remove(self, name: Id) -> edits.Removal:
        """Take an item out, by its id, name or path. Its file is not touched, and updates leave it out."""
        return self.remove_many([name])

    def remove_many(self, names: Iterable[Id]) -> edits.Removal:
        """As `remove` for each, in one change."""
        return self._removal(self._edit(removals=list(map(as_id, _several("remove_many", names)))))

    def remove_where(self, where: Where) -> edits.Removal:
        """As `remove` for each item that a search with this filter could find, such as `{"label": "milk"}`."""
        return self._removal(self._edit(removing_where={} if where is None else where))

    def compact(self) -> None:
        """Write the index anew, which erases what was removed. It reads no source, and encodes nothing."""
        from lookalike.index.update.apply import compact

        compact(self._store)
        self.reload()

    def reload(self) -> None:
        """Take in what other programs have changed."""
        with self._lock:
            self._searcher = Searcher(self._store.read_finished(), self._searcher)

    def suggest_min_score(self) -> Suggestion:
        """A value for `min_score`, with its rates on the index's own photos."""
        return self._ready().suggestion()

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write FILE.npy in faiss's layout, FILE.parquet, or a folder as `embed` does. Returns the paths.

        Beside FILE.npy go the names as .txt, and HDSH's classes and their probabilities as two more .npy files.
        FILE.fit.json, which is not among the paths, has the fit and the ids.
        """
        if as_path("The file", path).suffix in ("", ".parquet"):
            from lookalike.index.embed.export import export_parquet

            export_parquet(self._searcher.snapshot, str(path) if is_address(path) else as_path("The file", path))
            return [Path(path)]
        return export_arrays(self._searcher.snapshot, as_path("The file", path))

    def _edit(self, *additions: Any, **others: Any) -> edits.Edited:
        done = edits.edit(self._store, *additions, **others)
        edits.tidy_up(self._store)
        self.reload()
        return done

    def _removal(self, done: edits.Edited) -> edits.Removal:
        return edits.Removal(done.num_removed, not self._searcher.snapshot.state.has_removed)

    def _ready(self, needs_more_files: bool = True) -> Searcher:
        """It takes in the index as it is now, if an update has replaced files that have not been read yet."""
        snapshot = self._searcher.snapshot
        unread = (snapshot.index / file.name for file in snapshot.header.files)
        if not snapshot.is_intact() or (needs_more_files and not all(map(Path.exists, unread))):
            self.reload()
        return self._searcher

    def _search(self, queries: list[Query], options: Options) -> list[list[Hit]]:
        has_text = any(isinstance(query, str) for query in queries)
        searcher = self._ready(has_text or options.rerank is not None or options.min_score == AUTO)
        answers = searcher.search(queries, options)
        for doubt in searcher.doubts(queries, options):
            warnings.warn(doubt, LookalikeWarning, stacklevel=3)
        return answers


def _several(call: str, values: Iterable[Any]) -> Iterable[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise LookalikeError(f"{call} takes a list. For one, call {call.removesuffix('_many')}.")
    return values


def _query(query: object, name: str, box: Box | None = None) -> Query:
    if not isinstance(query, np.ndarray):
        return source_of(query, name, box)
    if box is not None:
        raise LookalikeError("A row has no pixels to take a box from. Give the picture, or leave box out.")
    return query
