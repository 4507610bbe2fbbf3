"""Searching an open index."""

import math
import os
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from numbers import Real
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike.collection.devices import best_device
from lookalike.collection.rows import stored_classes
from lookalike.collection.scan import content_digest
from lookalike.collection.store import IndexStore, as_path
from lookalike.data.images import Box, ImageSource
from lookalike.data.pixels import load_input, to_tensor
from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.reranking import RERANKERS, Pictures
from lookalike.files import replacing
from lookalike.search import Descriptors, Gallery

_FIRST_ROW = np.array([0])


@dataclass(frozen=True)
class Hit:
    """A photo that a search found.

    Attributes:
        name: its path, relative to the photos' folder.
        label: its label, or its several labels with commas between them. `labels` has them apart.
        code_similarity: with `class_similarity`, the two parts of HDSH's score.
        predicted_class: its likeliest class, by HDSH.
    """

    path: Path
    name: str
    label: str | None
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None
    labels: InitVar[tuple[str, ...]] = ()

    def __post_init__(self, labels: tuple[str, ...]) -> None:
        object.__setattr__(self, "labels", labels)  # no field, as callers rely on what `asdict` gives


class PhotoIndex:
    """An index as it was when opened. Updates go on beside it, and show when it is opened again.

    Example:
        ```python
        names = [hit.name for hit in PhotoIndex("photos.index").search("query.jpg", k=2)]
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        snapshot = IndexStore(as_path("The index", path)).read_finished()
        self._path = snapshot.path
        self._catalogue = snapshot.catalogue
        self._encoder = snapshot.checkpoint.encoder.to(best_device())
        self._gallery = Gallery(self._catalogue.signatures, self._encoder.head.rule)

    def __len__(self) -> int:
        return len(self._catalogue)

    def search(
        self,
        query: str | os.PathLike[str] | bytes | Image.Image,
        k: int = 10,
        *,
        box: Box | None = None,
        one_per_label: bool = False,
        rerank: str | None = None,
    ) -> list[Hit]:
        """The `k` photos most like the query, best first.

        Args:
            query: a file's path, its bytes, or a PIL image.
            box: left, top, right and bottom, in pixels of the upright picture: search for this part alone.
            one_per_label: keep only each label's best photo. Photos without a label all stay.
            rerank: "aqe", "qam" or "qam_channels", for float descriptors.
        """
        require_count("k", k)
        source = _source(query, box)
        ranking = self._ranking(source, rerank)
        depth = k
        while True:
            best = self._best(source, ranking, depth)
            if one_per_label:
                best = self._first_of_each_label(best)
            if len(best) >= k or depth >= len(self):
                return [self._hit(ranking, position, score) for position, score in best[:k]]
            depth *= 8

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the signatures as a .npy file in faiss's layout, and the names as a .txt file beside it.

        HDSH's classes and their probabilities go into two more .npy files. Returns all the paths.
        """
        target = as_path("The file", path)
        if target.suffix != ".npy":
            raise LookalikeError(f"{path} must end in .npy.")
        (_, main), *others = self._catalogue.signatures.arrays().items()
        arrays = {target: main} | {target.with_suffix(f".{field}.npy"): array for field, array in others}
        names = target.with_suffix(".txt")
        if taken := next((file for file in (*arrays, names) if file.exists()), None):
            raise LookalikeError(f"{taken} exists. Delete it, or choose another name.")
        if not target.parent.is_dir():
            raise LookalikeError(f"The folder {target.parent} does not exist. Make it, or choose another.")
        listed = self._catalogue.names.tolist()
        if broken := next((name for name in listed if len(name.splitlines()) > 1), None):
            raise LookalikeError(
                f"{os.fsdecode(broken)!r} would take two lines in {names}. Rename it, and index again."
            )
        for file, array in arrays.items():
            with replacing(file) as stream:
                np.save(stream, array)
        names.write_bytes(b"".join(name + b"\n" for name in listed))
        return [*arrays, names]

    def _ranking(self, source: ImageSource, rerank: str | None) -> Ranking:
        images = to_tensor([load_input(source, self._encoder.extractor.backbone.preprocessing)])
        ranking = Ranking(self._gallery, self._encoder.encode(images.to(best_device())))
        if rerank is None:
            return ranking
        require_choice("rerank", rerank, RERANKERS)
        reranker = RERANKERS[rerank]
        reranker.check(self._encoder)
        pictures = Pictures([source], lambda position: ImageSource(self._path(position)), cached=False)
        return reranker(ranking, self._encoder, pictures)

    def _best(self, source: ImageSource, ranking: Ranking, k: int) -> list[tuple[int, float]]:
        """Positions and scores. The query's own file leads where it ties for first: photos can share a code."""
        (positions,), (scores,) = ranking.search(_FIRST_ROW, k)
        best = dict(zip(positions.tolist(), scores.tolist(), strict=True))
        itself = self._position_of(source)
        if itself not in (None, positions[0]) and next(ranking.locate([np.array([itself])])).tie_starts[0] == 0:
            best = {itself: float(scores[0])} | best
        return list(best.items())

    def _position_of(self, source: ImageSource) -> int | None:
        """Of the query's own file or, failing that, of a copy."""
        if not isinstance(source.content, Path) or source.box:
            return None
        copies = np.flatnonzero(self._catalogue.digests == content_digest(source.content)).tolist()
        own = [position for position in copies if self._path(position).resolve() == source.content.resolve()]
        return next(iter(own or copies), None)

    def _first_of_each_label(self, best: Iterable[tuple[int, float]]) -> list[tuple[int, float]]:
        met: set[str] = set()
        firsts = []
        for position, score in best:
            if not (labels := self._catalogue.label_set(position)) or not met.issuperset(labels):
                firsts.append((position, score))
                met.update(labels)
        return firsts

    def _hit(self, ranking: Ranking, position: int, score: float) -> Hit:
        catalogue, positions = self._catalogue, np.array([position])
        labels, classes = catalogue.label_set(position), stored_classes(catalogue.signatures[positions])
        basics = self._path(position), os.fsdecode(catalogue.names[position]), ", ".join(labels) or None, score
        if classes is None or isinstance(ranking.queries, Descriptors):
            return Hit(*basics, labels=labels)
        (by_code,), (by_class,) = self._gallery.explain(ranking.queries, positions)
        return Hit(*basics, float(by_code), float(by_class), self._encoder.head.class_names[classes[0, 0]], labels)


def _source(query: object, box: Box | None) -> ImageSource:
    if not isinstance(query, str | os.PathLike | bytes | Image.Image):
        several = " For several, call search with each." if isinstance(query, list | tuple | set) else ""
        raise LookalikeError(f"A query is one path, bytes or a PIL image, not a {type(query).__name__}.{several}")
    if box is not None:
        edges = tuple(box) if isinstance(box, Iterable) else ()
        if len(edges) != 4 or not all(isinstance(edge, Real) and math.isfinite(edge) for edge in edges):
            raise LookalikeError(f"box={box!r} does not work: give left, top, right and bottom, in pixels.")
        box = edges
    return ImageSource(query if isinstance(query, bytes | Image.Image) else as_path("A query", query), box=box)
