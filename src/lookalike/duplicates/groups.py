"""Groups of files that hold the same picture.

Someone will delete by this list, so it rests on the files as they are now. Signatures play no part: a model
is made to give different photos of one thing the same signature, and may give a blurred copy another.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookalike.duplicates.comparison import SKETCH_LENGTH, are_copies, area, load_for_comparing, sketch
from lookalike.duplicates.neighbours import clusters
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource, UnreadableImage, why_unreadable
from lookalike.images.formats import gate, open_image
from lookalike.terminal import progress_bar
from lookalike.threads import available_cores, map_lazily

_GROUPS_TRIED = 3


@dataclass(frozen=True)
class Duplicates:
    groups: list[list[Path]]  # the largest group first, and in each the picture of most pixels
    sizes: dict[Path, tuple[int, int]]  # width and height
    skipped: dict[str, str]  # the reason, by path


@dataclass
class _Group:
    files: list[Path]
    finest: Path  # newcomers must match this one, so that no blurred copy joins two pictures


def sketch_cosine(similarity: float) -> float:
    """The least that two copies' sketches have: 0.995 by default, less the rounding of float32."""
    return 1 - (1 - similarity) ** 2 / 18 - 1e-5


def find_duplicates(paths: Iterable[Path], similarity: float) -> Duplicates:
    """Tiny sketches gather the files that may be copies, and their pixels decide."""
    skipped: dict[str, str] = {}
    least_cosine = sketch_cosine(similarity)

    def sketch_or_skip(path: Path) -> np.ndarray | None:
        try:
            return sketch(path)
        except UnreadableImage as error:
            skipped[str(path)] = error.reason
            return None

    def split(rows: np.ndarray) -> list[list[Path]]:
        return _split([files[row] for row in rows], sketches[rows], similarity, least_cosine)

    with progress_bar() as bar:
        files = _distinct_files(paths, skipped)
        outcomes = bar.track(map_lazily(sketch_or_skip, files, available_cores()), len(files), description="Reading")
        sketches = np.fromiter((each for each in outcomes if each is not None), (np.float32, SKETCH_LENGTH))
        files = [path for path in files if str(path) not in skipped]
        candidates = clusters(sketches, least_cosine) if files else []
        parts = bar.track(map_lazily(split, candidates, available_cores()), len(candidates), description="Comparing")
        groups = [group for part in parts for group in part if len(group) > 1]
    sizes = {path: _size(path) for group in groups for path in group}
    groups = [sorted(group, key=lambda path: -math.prod(sizes[path])) for group in groups]
    return Duplicates(sorted(groups, key=lambda group: (-len(group), group)), sizes, dict(sorted(skipped.items())))


def _distinct_files(paths: Iterable[Path], skipped: dict[str, str]) -> list[Path]:
    """Largest first. A file that links reach under several names is no copy of itself, and keeps its own name."""
    files: dict[tuple[int, int, int], Path] = {}
    for path in sorted(paths, key=lambda path: (any(map(Path.is_symlink, (path, *path.parents))), path)):
        try:
            stat = path.stat()
            files.setdefault((stat.st_size, stat.st_dev, stat.st_ino), path)
        except OSError as error:
            skipped[str(path)] = why_unreadable(error)
    return [path for _, path in sorted((-size, path) for (size, _, _), path in files.items())]


def _split(files: Sequence[Path], sketches: np.ndarray, similarity: float, least_cosine: float) -> list[list[Path]]:
    """Each file joins the group of an earlier one that it is a copy of, or starts its own."""
    picture = functools.lru_cache(2 * _GROUPS_TRIED)(load_for_comparing)
    is_still = functools.cache(_is_still)
    groups: list[_Group] = []
    group_of: list[int] = []
    by_content: dict[str, int] = {}

    def matches(path: Path, group: _Group) -> bool:
        return (
            is_still(path) and is_still(group.finest) and are_copies(picture(path), picture(group.finest), similarity)
        )

    for row, path in enumerate(files):
        if (digest := file_digest(path)) not in by_content:
            cosines = sketches[:row] @ sketches[row]
            close = np.flatnonzero(cosines >= least_cosine)
            nearest = list(dict.fromkeys(group_of[other] for other in close[np.argsort(-cosines[close])]))
            matching = (number for number in nearest[:_GROUPS_TRIED] if matches(path, groups[number]))
            by_content[digest] = number = next(matching, len(groups))
            if number == len(groups):
                groups.append(_Group([], path))
            elif area(picture(path)) > area(picture(groups[number].finest)):
                groups[number].finest = path
        group_of.append(by_content[digest])
        groups[by_content[digest]].files.append(path)
    return [group.files for group in groups]


def _size(path: Path) -> tuple[int, int]:
    try:
        with gate.settings(), path.open("rb") as file:
            return open_image(file, path.name, least_size=None).size
    except Exception:  # the loader salvages pictures that do not open
        return ImageSource(path).load().size


def _is_still(path: Path) -> bool:
    """Whether the picture that is compared is all that the file shows. A phone's MPO adds only previews."""
    try:
        with gate.settings(), path.open("rb") as file:
            image = open_image(file, path.name, least_size=1)
            return image.format == "MPO" or not getattr(image, "is_animated", False)
    except Exception:  # the loader salvages pictures that do not open
        return False
