"""How many copies `lookalike duplicates` finds, and which different files it puts together.

    python benchmarks/duplicates.py PHOTOS [MORE_PHOTOS ...] --json

Every photo gets a copy at half size and JPEG quality 60, and a sample of them gets other kinds of copy. Near misses,
which must stay apart, are drawn from that sample too. Real sets hold some pictures twice, so the groups that join
two of the given photos are listed, to be looked at.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from measuring import show
from PIL import Image, ImageDraw, ImageFont, ImageOps

from lookalike.cli.photo_commands import DUPLICATE_SIMILARITY
from lookalike.data.sources.folder import list_images
from lookalike.duplicates.groups import find_duplicates
from lookalike.images.decode import ImageSource

Change = Callable[[Image.Image], Image.Image]


def scaled(factor: float, method: Image.Resampling = Image.Resampling.BICUBIC) -> Change:
    return lambda photo: photo.resize((int(photo.width * factor), int(photo.height * factor)), method)


MAIN = "half_size_quality_60"
COPIES: dict[str, tuple[Change, str, int]] = {
    MAIN: (scaled(0.5), "jpg", 60),
    "half_size_lanczos": (scaled(0.5, Image.Resampling.LANCZOS), "jpg", 60),
    "half_size_bilinear": (scaled(0.5, Image.Resampling.BILINEAR), "jpg", 60),
    "half_size_nearest": (scaled(0.5, Image.Resampling.NEAREST), "jpg", 60),
    "half_size_blocks": (lambda photo: photo.reduce(2), "jpg", 60),
    "quarter_size": (scaled(0.25), "jpg", 60),
    "enlarged": (scaled(1.5), "jpg", 60),
    "quality_30": (scaled(1), "jpg", 30),
    "webp_quality_75": (scaled(0.75), "webp", 75),
}


def form(number: int) -> Image.Image:
    """Pages that differ in one number."""
    page, font = Image.new("RGB", (425, 550), "white"), ImageFont.load_default(16)
    for line in range(16):
        ImageDraw.Draw(page).text((40, 40 + 26 * line), f"Item {line}: the same on every page", "black", font)
    ImageDraw.Draw(page).text((40, 480), f"Total: {number}", "black", font)
    return page


NEAR_MISSES: dict[str, Callable[[int, Image.Image], Image.Image]] = {
    "forms": lambda number, _: form(number),
    "wide_border": lambda _, photo: ImageOps.expand(photo.resize((120, 90)), 150, "white"),
    "screenshots": lambda _, photo: ImageOps.pad(photo, (200, 860), color="black"),
    "moved_by_2_pixels": lambda _, photo: photo.crop((2, 0, photo.width, photo.height)),
}


def groups_among(
    given: Sequence[Path], made: Iterable[Image.Image], ending: str, quality: int, similarity: float
) -> list[set[int]]:
    """The groups, as positions in the given files followed by the pictures that were made."""
    paths = list(given)
    with tempfile.TemporaryDirectory() as scratch:
        for picture in made:
            paths.append(Path(scratch, f"{len(paths)}.{ending}"))
            picture.save(paths[-1], quality=quality)
        position = {path: number for number, path in enumerate(paths)}
        return [{position[path] for path in group} for group in find_duplicates(paths, similarity).groups]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--sample", type=int, default=200, help="photos for the other copies and the near misses")
    parser.add_argument("--similarity", type=float, default=DUPLICATE_SIMILARITY)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    originals = [folder / name for folder in options.folders for name in list_images(folder)]
    sample = random.Random(0).sample(originals, min(options.sample, len(originals)))

    figures: dict[str, Any] = {"photos": len(originals), "sample": len(sample), "copies_found": {}, "false_groups": {}}
    for kind, (change, ending, quality) in COPIES.items():
        given = originals if kind == MAIN else sample
        pictures = (change(ImageSource(path).load()) for path in given)
        groups = groups_among(given, pictures, ending, quality, options.similarity)
        found = sum(number + len(given) in group for group in groups for number in group)
        figures["copies_found"][kind] = found / len(given)
        if kind == MAIN:
            sources = [{str(given[number % len(given)]) for number in group} for group in groups]
            figures["groups_of_given_photos"] = [sorted(names) for names in sources if len(names) > 1]
    for kind, make in NEAR_MISSES.items():
        pictures = (make(number, ImageSource(path).load()) for number, path in enumerate(sample))
        groups = groups_among(sample, pictures, "jpg", 90, options.similarity)
        figures["false_groups"][kind] = sum(max(group) >= len(sample) for group in groups)
    show(figures, options.json)


if __name__ == "__main__":
    main()
