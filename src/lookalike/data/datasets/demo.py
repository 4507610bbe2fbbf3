"""A small set made on the spot, from the photographs that come inside scikit-image."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageEnhance, ImageFilter

from lookalike.cache.folder import part_folder
from lookalike.data.module import RetrievalDataModule
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.files import replacing
from lookalike.parts import Unused

SEEN = ("astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "coins.png", "page.png", "retina.jpg", "ihc.png")
UNSEEN = ("chelsea.png", "motorcycle_left.png", "text.png", "hubble_deep_field.jpg")
GROUNDS = ("brick.png", "grass.png", "gravel.png", "moon.png")  # what labels teach a model to overlook
TRAINING_VIEWS, TEST_VIEWS = 20, 10
NOTE = "This is a demonstration, not a benchmark: each class is one photograph, cropped at random and laid on a ground."


def demo_folder() -> Path:
    return part_folder("demo-2")


class Demo(RetrievalDataModule):
    @property
    def is_public(self) -> bool:
        return self.distractors is None

    def unused_keys(self) -> Iterator[Unused]:
        yield from super().unused_keys()
        yield ["data.path"], "data=demo brings its own photos. Choose data=folder or data=manifest"

    def read(self) -> RetrievalSet:
        root = demo_folder()
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"):
            names = [name for photo in (*SEEN, *UNSEEN) for name in _write_views(photo, root)]
        tested = np.array([int(Path(name).stem) < TEST_VIEWS for name in names])
        records = Records.of(root, names, [name.split("/")[0] for name in names], as_viewed=True)
        test = np.flatnonzero(tested)
        return RetrievalSet("demo", records, train=np.flatnonzero(~tested), query=test, gallery=test, notes=[NOTE])


def _write_views(file_name: str, root: Path) -> list[str]:
    label = Path(file_name).stem
    names = [f"{label}/{view:02}.jpg" for view in range(TEST_VIEWS + TRAINING_VIEWS * (file_name in SEEN))]
    if not all((root / name).exists() for name in names):
        (root / label).mkdir(exist_ok=True)
        photo, grounds = _bundled(file_name), list(map(_bundled, GROUNDS))
        random = np.random.default_rng(list(label.encode()))
        for name in names:
            picture, side = _random_view(grounds[random.integers(len(grounds))], random), int(random.integers(110, 190))
            picture.paste(
                _random_view(photo, random).resize((side, side)), random.integers(224 - side, size=2).tolist()
            )
            with replacing(root / name) as file:
                picture.save(file, "JPEG", quality=85)
    return names


def _bundled(file_name: str) -> Image.Image:
    with (files("skimage") / "data" / file_name).open("rb") as file:
        return Image.open(file).convert("RGB")


def _random_view(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    side = min(photo.size) * random.uniform(0.25, 0.6)
    left, top = (random.uniform(0, length - side) for length in photo.size)
    view = photo.resize((280, 280), Image.Resampling.BICUBIC, box=(left, top, left + side, top + side))
    view = view.rotate(random.uniform(-15, 15), Image.Resampling.BICUBIC).crop((28, 28, 252, 252))
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        view = change(view).enhance(random.uniform(0.6, 1.4))
    return view.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.5)))
