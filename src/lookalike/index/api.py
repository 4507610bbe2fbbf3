"""`PhotoIndex`: searching an index, and changing one photo at a time. Searching imports no torch."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from lookalike.errors import LookalikeError
from lookalike.files import as_path, replacing, require_new_file
from lookalike.images.decode import Box, Picture, is_picture, source_of
from lookalike.index.calibration import Suggestion, suggest_min_score
from lookalike.index.filters import Value, Where
from lookalike.index.search import Hit, Options, Query, Searcher
from lookalike.index.storage.folder import IndexStore, Snapshot
from lookalike.threads import chunks


class PhotoIndex:
    """An index as it was when opened. Others' changes show after `reload`, `add` or `remove`. Threads may share it.

    Example:
        ```python
        names = [hit.name for hit in PhotoIndex("photos.index").search("query.jpg", k=2)]
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._store = IndexStore(as_path("The index", path).absolute())
        self._searcher = Searcher(self._store.read_finished(to_search=True))

    def __len__(self) -> int:
        return len(self._snapshot.catalogue)

    @property
    def _snapshot(self) -> Snapshot:
        return self._searcher.snapshot

    def search(
        self,
        query: Picture | np.ndarray,
        k: int = 10,
        *,
        box: Box | None = None,
        one_per_label: bool = False,
        rerank: str | None = None,
        where: Where | None = None,
        min_score: float | None = None,
    ) -> list[Hit]:
        """The `k` photos most like the query, best first.

        Args:
            query: a file's path, its bytes, a PIL image or, for float descriptors, a row that `encode` gave.
            box: left, top, right and bottom, in pixels of the upright picture: search for this part alone.
            one_per_label: keep only each label's best photo. Photos without a label all stay.
            rerank: "aqe", "qam" or "qam_channels", for float descriptors.
            where: only photos with these values, by column, or by "label". A list allows any of its values.
            min_score: leave out hits that score less. No hit then means "no match".
        """
        if isinstance(query, list | tuple | set):
            raise LookalikeError("A query is one picture. For several, call search with each, or search_many.")
        options = Options(k, where, min_score, one_per_label, rerank)
        return self._search([_query(query, "The query", box)], options)[0]

    def search_many(
        self,
        queries: Iterable[Picture | np.ndarray],
        k: int = 10,
        *,
        one_per_label: bool = False,
        rerank: str | None = None,
        where: Where | None = None,
        min_score: float | None = None,
    ) -> list[list[Hit]]:
        """What `search` gives for each query, in their order. The array that `encode` gave is such a list."""
        is_row = isinstance(queries, np.ndarray) and queries.ndim == 1 and queries.dtype.kind == "f"
        if is_row or is_picture(queries) or not isinstance(queries, Iterable):
            raise LookalikeError("search_many takes a list of queries. For one, call search.")
        options = Options(k, where, min_score, one_per_label, rerank)
        return self._search([_query(query, f"queries[{place}]") for place, query in enumerate(queries)], options)

    def add(
        self,
        path: str | os.PathLike[str],
        label: Value | Collection[Value] | None = None,
        fields: Mapping[str, Value | None] | None = None,
    ) -> str:
        """Index one photo, which stays where it is. Returns its name. It is on disk when this returns.

        For a photo that is indexed already, what is given replaces what it had, and the rest stays.

        Args:
            label: one, or a list of them.
            fields: its values in other columns. They are stored as text, and None clears one.
        """
        from lookalike.index import edits

        file, given = as_path("The photo", path), edits.as_edit(label, fields)
        with edits.editing(self._store, self._snapshot) as index:
            name = edits.add(index, file, given)
            self._open(index)
        return name

    def remove(self, name: str | os.PathLike[str]) -> None:
        """Take a photo out, by a hit's name or path. Its file is not touched, and updates leave it out."""
        from lookalike.index import edits

        photo = as_path("The name", name)
        with edits.editing(self._store, self._snapshot) as index:
            edits.remove(index, photo)
            self._open(index)

    def reload(self) -> None:
        """Take in what other programs have changed."""
        self._open(self._snapshot)

    def suggest_min_score(self) -> Suggestion:
        """A value for `min_score`, with its rates on the index's own photos."""
        return suggest_min_score(self._searcher)

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the signatures as a .npy file in faiss's layout, and the names as a .txt file beside it.

        HDSH's classes and their probabilities go into two more .npy files. Returns all the paths.
        """
        target, snapshot = as_path("The file", path), self._snapshot
        if target.suffix != ".npy":
            raise LookalikeError(f"{path} must end in .npy. An index exports its signatures, and a checkpoint ONNX.")
        (_, main), *others = snapshot.signatures.arrays().items()
        arrays = {target: main} | {target.with_suffix(f".{field}.npy"): array for field, array in others}
        names = target.with_suffix(".txt")
        for file in (*arrays, names):
            require_new_file(file)
        ids = snapshot.catalogue.ids()
        listed = [os.fsencode(row.name) for part in chunks(ids.tolist()) for row in snapshot.catalogue.entries(part)]
        if broken := next((name for name in listed if len(name.splitlines()) > 1), None):
            raise LookalikeError(
                f"{os.fsdecode(broken)!r} would take two lines in {names}. Rename it, and index again."
            )
        for file, array in arrays.items():
            with replacing(file) as stream:
                np.save(stream, array[ids])
        with replacing(names) as stream:
            stream.writelines(name + b"\n" for name in listed)
        return [*arrays, names]

    def _open(self, earlier: Snapshot) -> None:
        self._searcher = Searcher(self._store.read_finished(earlier, to_search=True))

    def _search(self, queries: list[Query], options: Options) -> list[list[Hit]]:
        if options.rerank not in (None, "aqe") and not self._snapshot.encoder.path.exists():
            self.reload()  # an update has replaced the checkpoint that these read
        return self._searcher.search(queries, options)


def _query(query: object, name: str, box: Box | None = None) -> Query:
    if not isinstance(query, np.ndarray):
        return source_of(query, name, box)
    if box is not None:
        raise LookalikeError("A row has no pixels to take a box from. Give the picture, or leave box out.")
    return query
