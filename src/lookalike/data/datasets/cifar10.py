"""CIFAR-10 (Krizhevsky, 2009): the official batches, or a copy as image files in class folders."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image

from lookalike.cache.folder import part_folder
from lookalike.data.datasets.annotations import read_pickle
from lookalike.data.datasets.benchmark import Benchmark
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.splits import by_class, drawn_by
from lookalike.data.truth import ScoringRules
from lookalike.errors import LookalikeError
from lookalike.files import file_digest, json_digest
from lookalike.terminal import progress_bar

NUM_IMAGES = 60_000
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
LOSSY = "These are JPEG copies of CIFAR-10, not the official batches: not comparable with published figures."


class _Bytes:
    """Stands in for NumPy's array and dtype while a batch is unpickled, as those crash on a damaged state."""

    def __init__(self, *_: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state

    def array(self) -> np.ndarray:
        _, shape, _, by_column, content = self.state
        content = content.encode("latin1") if isinstance(content, str) else content  # Python 2's bytes come as text
        return np.frombuffer(content, np.uint8).reshape(shape, order="F" if by_column else "C")


_ARRAYS = {
    ("numpy.core.multiarray", "_reconstruct"): _Bytes,
    ("numpy._core.multiarray", "_reconstruct"): _Bytes,
    ("numpy", "ndarray"): _Bytes,
    ("numpy", "dtype"): _Bytes,
    ("_codecs", "encode"): str.encode,
}


@dataclass(kw_only=True, eq=False)
class Cifar10(Benchmark):
    """60,000 pictures of 32 pixels in 10 classes (Krizhevsky, 2009).

    Of each class, 100 images are queries, 500 train, and the other 5,400 are the gallery.

    Attributes:
        train_in_gallery: the other common split, whose gallery of 59,000 holds the training images too.

    Example:
        ```python
        data = Cifar10(path="data/cifar10", train_in_gallery=True)
        ```
    """

    name = "cifar10"
    train_in_gallery: bool = False

    def read(self) -> RetrievalSet:
        if self.given_names is None and (batch := self.find_file("data_batch_1*")):
            root, names = _unpack(sorted(batch.parent.glob("*_batch*")))
        else:
            root, names = (
                self.location,
                [match.string for match in self.find_images(f"(?:{'|'.join(CLASSES)})/[^/]+")],
            )
        partial = self.is_partial(NUM_IMAGES, len(names))
        records = Records.of(root, names, [name.split("/")[-2].lower() for name in names])
        by_role = zip(
            *(
                np.split(members, np.cumsum([max(len(members) // 60, 1), max(len(members) // 12, 1)]))
                for members in by_class(records, np.arange(len(names)), f"test {self.split_seed}")
            ),
            strict=True,
        )
        query, train, gallery = (np.sort(np.concatenate(parts)) for parts in by_role)
        lossy = not names[0].endswith(".png")
        rules = ScoringRules(partial=partial, options={"lossy_copy": lossy, "train_in_gallery": self.train_in_gallery})
        return RetrievalSet(
            self.name,
            records,
            train,
            query=query,
            gallery=np.union1d(gallery, train) if self.train_in_gallery else gallery,
            rules=rules,
            notes=[LOSSY] if lossy else [],
            split_origin=drawn_by(self.split_seed),
        )


def _unpack(batches: list[Path]) -> tuple[Path, list[str]]:
    """Writes the batches once, without loss, as PNG files in the cache: from there on they are like any photos."""
    root = part_folder(f"cifar10-{json_digest(list(map(file_digest, batches)))[:12]}")
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"), progress_bar() as bar:
        images, done = dict(pair for batch in batches for pair in _read_batch(batch)), root / ".done"
        if not done.exists():
            for name, pixels in bar.track(images.items(), description="Unpacking CIFAR-10"):
                (root / name).parent.mkdir(exist_ok=True)
                Image.fromarray(pixels.transpose(1, 2, 0)).save(root / name, compress_level=1)
            done.touch()
    return root, sorted(images)


def _read_batch(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """The binary version has a label byte before each image; the Python version is a pickle."""
    try:
        if file.suffix == ".bin":
            rows = np.fromfile(file, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            labels, pixels = rows[:, 0], rows[:, 1:]
        else:
            batch = {
                key.decode() if isinstance(key, bytes) else key: value
                for key, value in read_pickle(file, _ARRAYS).items()
            }
            labels, pixels = batch["labels"], batch["data"].array()
        names = [f"{CLASSES[label]}/{file.stem}_{row:04}.png" for row, label in enumerate(labels)]
        return zip(names, pixels.reshape(len(names), 3, 32, 32), strict=True)
    except (ValueError, KeyError, IndexError, AttributeError, TypeError) as error:
        raise LookalikeError(f"{file} is not a whole CIFAR-10 batch. Download it again.") from error
