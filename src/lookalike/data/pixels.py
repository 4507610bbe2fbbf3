"""From an image's file to the pixels that a network takes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from PIL import Image
from torch import Tensor

from lookalike.backbones import Preprocessing
from lookalike.data.augmentation import Augmentation
from lookalike.data.images import ImageSource, UnreadableImage, check_file_size, why_unreadable
from lookalike.data.inputs import load_input, stacked
from lookalike.errors import LookalikeError
from lookalike.files import file_digest

Result = TypeVar("Result")

# Random crops take a part of the picture, so it is decoded larger than the network's input.
_AUGMENTATION_HEADROOM = 2
_MOST_BYTES_HELD = 50_000_000  # a larger file's pixels need the memory


class Decoded(NamedTuple):
    picture: Image.Image
    digest: str  # of the very bytes that were decoded, as the file may change at any time


def decode(source: ImageSource, preprocessing: Preprocessing, *, to_augment: bool = False) -> Decoded:
    def load(source: ImageSource) -> Image.Image:
        larger = _AUGMENTATION_HEADROOM * preprocessing.image_size
        return source.load(larger) if to_augment else load_input(source, preprocessing)

    path = source.content
    assert isinstance(path, Path)
    try:
        check_file_size(source, size := path.stat().st_size)
        if size <= _MOST_BYTES_HELD:
            content = path.read_bytes()
            return Decoded(load(replace(source, content=content)), hashlib.sha256(content).hexdigest())
        digest, picture = file_digest(path), load(source)
        if file_digest(path) != digest:
            raise UnreadableImage(source, "it changed while it was read")
        return Decoded(picture, digest)
    except (UnreadableImage, OSError) as error:
        raise UnreadableImage(source, why_unreadable(error)) from error


def augment(pictures: Sequence[Image.Image], augmentation: Augmentation, seed: int) -> list[Image.Image]:
    with _seeded(seed):  # and not on threads, whose order would change the random draws
        changed = list(map(augmentation, pictures))
    if not all(isinstance(picture, Image.Image) for picture in changed):
        raise LookalikeError(
            f"The augmentation gives a {type(changed[0]).__name__}, not a PIL image. "
            "Leave ToTensor and Normalize out of it: they come afterwards."
        )
    return changed


def to_tensor(pictures: Iterable[Image.Image]) -> Tensor:
    return torch.from_numpy(stacked(pictures))


def in_threads(function: Callable[[ImageSource], Result], sources: Sequence[ImageSource]) -> list[Result]:
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(function, sources))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """torchvision draws from torch's own generator, so that is seeded, and put back as it was."""
    before = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(before)
