"""The photos, real and made up, of the benchmarks that index and serve."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from lookalike.duplicates.comparison import sketch_of

PHOTOGRAPHS = ("astronaut.png", "coffee.png", "rocket.jpg", "chelsea.png", "motorcycle_left.png", "camera.png")


def views(size: tuple[int, int], longest: int) -> Iterator[Image.Image]:
    """Random crops of real photographs, without end."""
    photos = [Image.open(files("skimage") / "data" / name).convert("RGB") for name in PHOTOGRAPHS]
    for photo in photos:
        photo.thumbnail((longest, longest))
    random = np.random.default_rng(0)
    while True:
        photo = photos[random.integers(len(photos))]
        width, height = photo.size * random.uniform(0.2, 0.8, 2)
        left, top = random.uniform(0, photo.width - width), random.uniform(0, photo.height - height)
        yield photo.resize(size, box=(left, top, left + width, top + height))


def write_views(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    for number, view in enumerate(islice(views((640, 480), 1000), count)):
        view.save(folder / f"{number:03}.jpg", quality=90)
    return sorted(folder.iterdir())


def made_up_folder(folder: Path, count: int) -> Path:
    """Labels of 100 files. Each file holds only its own name."""
    for number in range(count):
        if number % 100 == 0:
            (label := folder / f"product-{number // 100:05}").mkdir(parents=True)
        (label / f"photo-{number:07}.jpg").write_text(f"{folder.name} {number}")
    return folder


def made_up_sketches(count: int, least_cosine: float) -> np.ndarray:
    """Each blends the sketches of four crops, so they are as unevenly spread as real ones. One in 20 is a copy.

    Copies lie at any distance up to the limit, where real ones are mostly far closer.
    """
    random, crops = np.random.default_rng(count), np.array(list(map(sketch_of, islice(views((16, 16), 128), 4000))))
    crops[:, -1] = 0
    sketches = _unit(
        sum(crops[random.integers(len(crops), size=count)] * random.normal(size=(count, 1)) for _ in range(4))
    )
    copies = count // 20
    distances = random.uniform(0, np.sqrt(2 - 2 * least_cosine), (copies, 1))
    sketches[:copies] = _unit(sketches[-copies:] + distances * _unit(random.normal(size=sketches[:copies].shape)))
    return random.permutation(sketches)


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def copied(photos: Sequence[Path], folder: Path) -> Path:
    """The folder then holds these alone, named by their numbers."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, photo in enumerate(photos):
        shutil.copy(photo, folder / f"{number}{photo.suffix}")
    return folder
