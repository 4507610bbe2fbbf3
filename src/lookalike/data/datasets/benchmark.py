"""What all public benchmarks share: a fixed list of images, which a copy may fall short of."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from lookalike.data.datasets.publishers import SOURCES
from lookalike.data.module import RetrievalDataModule
from lookalike.data.sources.folder import list_images
from lookalike.errors import LookalikeError


def endings(path: str) -> list[str]:
    """From the whole path down to the file's name alone."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def match_endings(listed: Collection[str], files: Iterable[str]) -> dict[str, str]:
    """Each listed path's file: the one with the longest ending in common, if no other path or file ends so too."""
    paths = _by_ending(listed)
    candidates = _by_ending(file for file in files if file.rpartition("/")[2] in paths)
    found = {}
    for path in listed:
        ending = next((ending for ending in endings(path) if ending in candidates), None)
        if ending and (paths[ending] or ending == path) and (file := candidates[ending]):
            found[path] = file
    return found


def _by_ending(paths: Iterable[str]) -> dict[str, str | None]:
    """None for an ending that several share."""
    owners: dict[str, str | None] = {}
    for path in paths:
        for ending in endings(path):
            owners[ending] = None if ending in owners else path
    return owners


class Benchmark(RetrievalDataModule):
    """
    Attributes:
        given_names: stand in for the image files, where signatures from another tool are scored.
    """

    can_be_partial = True

    name: str
    given_names: Sequence[str] | None = None

    @property
    def is_public(self) -> bool:
        return self.name in SOURCES and self.distractors is None and not self.allow_partial

    @property
    def location(self) -> Path:
        if self.path is None and self.given_names is not None:
            return Path()
        if self.path is None or not Path(str(self.path)).expanduser().exists():
            raise self.missing(
                "Say where the data is, with data.path=..." if self.path is None else f"{self.path} does not exist."
            )
        return super().location

    def missing(self, problem: str) -> LookalikeError:
        if self.name not in SOURCES:
            return LookalikeError(f"{problem} Check data.path.")
        return LookalikeError(f"{problem} To get {self.name}: lookalike download {self.name} {self.path or ''}".strip())

    def find_images(self, pattern: str) -> list[re.Match[str]]:
        """The images, at any depth, whose path ends in `pattern` and a JPEG or PNG ending. `.string` is the path."""
        wanted = re.compile(rf"(?:^|/){pattern}\.(?:jpe?g|png)$", re.IGNORECASE)
        return [match for match in map(wanted.search, self._names()) if match]

    def locate(self, listed: Collection[str], folder: Path) -> tuple[dict[str, str], list[str]]:
        """The name of each listed image that is there, and a remark if it took a guess to find some.

        Paths start from `folder`. Where one leads nowhere, the image is sought by the end of its path.
        """
        start = folder.relative_to(self.location).as_posix()
        names = {path: posixpath.normpath(posixpath.join(start, path)) for path in listed}
        root, given = str(self.location), set(self.given_names or ())
        found = {
            path: name
            for path, name in names.items()
            if (name in given if given else os.path.isfile(os.path.join(root, name)))  # noqa: PTH113, PTH118 (speed)
        }
        if len(found) == len(listed):
            return found, []
        taken = set(found.values())
        sought = match_endings(listed, (name for name in self._names() if name not in taken))
        guessed = {path: name for path, name in sought.items() if path not in found}
        remarks = [
            f"Found {len(guessed):,} of the images by the ends of their paths, such as {name} for {path}."
            for path, name in list(guessed.items())[:1]
        ]
        return found | guessed, remarks

    def lacks_some(self, listed: Collection[str], files: Mapping[str, str], things: str) -> bool:
        """`is_partial`, for a list that says itself how long it is."""
        lost = [path for path in listed if path not in files]
        try:
            return self.is_partial(len(listed), len(listed) - len(lost), things)
        except LookalikeError as error:
            raise LookalikeError(f"No one file is {lost[0]}. {error}") from None

    def find_file(self, name: str) -> Path | None:
        """The first file of this name, or pattern, within three folders of the top."""
        files = (file for depth in range(3) for file in sorted(self.location.glob("*/" * depth + name)))
        return next((file for file in files if not file.name.startswith(".")), None)

    def require_file(self, name: str) -> Path:
        if (file := self.find_file(name)) is None:
            raise self.missing(f"There is no {name} in {self.location}.")
        return file

    def is_partial(self, expected: int, found: int, things: str = "images") -> bool:
        """Whether the copy lacks some. It may only with `data.allow_partial`."""
        place = self.path if self.given_names is None else "the list of names"
        counts = f"{self.name} has {expected:,} {things}, but {place} has {found:,}."
        if found == 0:
            raise self.missing(counts)
        if found > expected:
            raise LookalikeError(f"{counts} Remove the copies and the strangers.")
        if found < expected and not self.allow_partial:
            raise LookalikeError(f"{counts} Complete the copy, or score it as partial with data.allow_partial=true.")
        return found < expected

    def by_stem(self, matches: Sequence[re.Match[str]]) -> dict[str, int]:
        """Each image's id by its name without folder and ending, for benchmarks in which that is unique."""
        ids: dict[str, int] = {}
        for image, match in enumerate(matches):
            first = ids.setdefault(match.string.rpartition("/")[2].rpartition(".")[0], image)
            if first != image:
                raise LookalikeError(f"{matches[first].string} and {match.string} are the same image. Remove one.")
        return ids

    def _names(self) -> Sequence[str]:
        return list_images(self.location, remember=True) if self.given_names is None else self.given_names
