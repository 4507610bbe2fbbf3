"""Searching an open index."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike.collection.encoding import best_device
from lookalike.collection.scan import content_digest
from lookalike.collection.store import IndexStore
from lookalike.data.batches import load_input, to_tensor
from lookalike.data.images import Box, ImageSource
from lookalike.errors import LookalikeError, require_choice, require_count
from lookalike.evaluation.ranking import Ranking
from lookalike.evaluation.reranking import RERANKERS, Pictures
from lookalike.files import replacing
from lookalike.search import Codes, Gallery

_FIRST_ROW = np.array([0])


@dataclass(frozen=True)
class Hit:
    """The last three fields are HDSH's: the two parts of the score, and the photo's likeliest class."""

    path: Path
    name: str  # relative to the photos' folder
    label: str | None
    score: float
    code_similarity: float | None = None
    class_similarity: float | None = None
    predicted_class: str | None = None


class PhotoIndex:
    """An index as it was when opened. Updates go on beside it, and show when it is opened again."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        snapshot = IndexStore(Path(path).expanduser()).read_finished()
        self._photos = snapshot.photos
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
        content = query if isinstance(query, bytes | Image.Image) else Path(query).expanduser()
        source = ImageSource(content, box=box)
        ranking = self._ranking(source, rerank)
        depth = k
        while True:
            best = self._best(source, ranking, depth)
            if one_per_label:
                firsts: dict[bytes | int, tuple[int, float]] = {}
                for position, score in best:
                    firsts.setdefault(self._catalogue.labels[position] or position, (position, score))
                best = list(firsts.values())
            if len(best) >= k or depth >= len(self):
                return [self._hit(ranking, position, score) for position, score in best[:k]]
            depth *= 8

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the signatures as a .npy file in faiss's layout, and the names as a .txt file beside it.

        HDSH's classes and their probabilities go into two more .npy files. Returns all the paths.
        """
        target = Path(path).expanduser()
        if target.suffix != ".npy":
            raise LookalikeError(f"{path} must end in .npy.")
        (_, main), *others = self._catalogue.signatures.arrays().items()
        arrays = {target: main} | {target.with_suffix(f".{field}.npy"): array for field, array in others}
        names = target.with_suffix(".txt")
        if taken := next((file for file in (*arrays, names) if file.exists()), None):
            raise LookalikeError(f"{taken} exists. Delete it, or choose another name.")
        for file, array in arrays.items():
            with replacing(file) as stream:
                np.save(stream, array)
        names.write_bytes(b"".join(name + b"\n" for name in self._catalogue.names.tolist()))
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

    def _path(self, position: int) -> Path:
        return self._photos / os.fsdecode(self._catalogue.names[position])

    def _hit(self, ranking: Ranking, position: int, score: float) -> Hit:
        catalogue, stored = self._catalogue, self._catalogue.signatures
        label = os.fsdecode(catalogue.labels[position]) or None
        basics = self._path(position), os.fsdecode(catalogue.names[position]), label, score
        if not isinstance(stored, Codes) or not isinstance(ranking.queries, Codes) or stored.classes is None:
            return Hit(*basics)
        (by_code,), (by_class,) = self._gallery.explain(ranking.queries, np.array([position]))
        return Hit(
            *basics, float(by_code), float(by_class), self._encoder.head.class_names[stored.classes[position, 0]]
        )
