"""A table of images."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from lookalike.data.images import Box, ImageSource

UNLABELLED = -1


def id_array(ids: Iterable[int] = ()) -> np.ndarray:
    return np.fromiter(ids, np.int64)


def name_array(names: Iterable[str]) -> np.ndarray:
    return np.array([os.fsencode(name) for name in names], dtype=np.bytes_)


def shuffle_keys(names: np.ndarray, salt: str = "") -> np.ndarray:
    """A number for each name that follows neither class nor file order, and is the same everywhere."""
    prefix = salt.encode()
    digests = b"".join(hashlib.blake2b(prefix + name, digest_size=8).digest() for name in names.tolist())
    return np.frombuffer(digests, "<u8")


@dataclass(frozen=True)
class Records:
    """An image's id is its row. Columns are flat arrays, so forked loader workers share them."""

    root: Path
    names: np.ndarray  # paths relative to `root`, as bytes
    labels: np.ndarray  # positions in `class_names`, or UNLABELLED
    class_names: Sequence[str] = ()
    as_viewed: bool = False
    boxes: Mapping[int, Box] = field(default_factory=dict)
    clockwise_turns: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls, root: Path, names: Sequence[str], labels: Sequence[str | None] | None = None, *, as_viewed: bool = False
    ) -> Self:
        """Classes are numbered once, over all images, so a split that lacks a class shifts nothing."""
        labels = [None] * len(names) if labels is None else labels
        class_names = sorted({label for label in labels if label})
        numbers: dict[str | None, int] = {label: number for number, label in enumerate(class_names)}
        column = id_array(numbers.get(label, UNLABELLED) for label in labels)
        return cls(root, name_array(names), column, class_names, as_viewed)

    def __len__(self) -> int:
        return len(self.names)

    def name(self, image: int) -> str:
        return os.fsdecode(self.names[image])

    def label(self, image: int) -> str | None:
        return None if self.labels[image] == UNLABELLED else self.class_names[self.labels[image]]

    def source(self, image: int) -> ImageSource:
        path = self.root / self.name(image)
        return ImageSource(path, self.as_viewed, self.boxes.get(image), self.clockwise_turns.get(image, 0))

    def shuffled(self, ids: np.ndarray, salt: str = "") -> np.ndarray:
        return ids[np.argsort(shuffle_keys(self.names[ids], salt), kind="stable")]

    def with_unlabelled(self, folder: Path, names: Sequence[str]) -> tuple[Self, np.ndarray]:
        """This table with images from another folder at its end, and their ids."""
        prefix = Path(os.path.relpath(folder.resolve(), self.root.resolve())).as_posix()
        added = name_array(name if prefix == "." else f"{prefix}/{name}" for name in names)
        labels = np.concatenate([self.labels, np.full(len(added), UNLABELLED)])
        longer = replace(self, names=np.concatenate([self.names, added]), labels=labels)
        return longer, np.arange(len(self), len(longer))
