"""What all public benchmarks share: a fixed list of images, which a copy may fall short of."""

import re
from collections.abc import Sequence
from pathlib import Path

from lookalike.data.listing import list_images
from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError


class Benchmark(RetrievalDataModule):
    """
    Attributes:
        given_names: stand in for the image files, where signatures from another tool are scored.
    """

    name: str
    given_names: Sequence[str] | None = None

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
        return LookalikeError(f"{problem} To get {self.name}: lookalike download {self.name} {self.path or ''}".strip())

    def find_images(self, pattern: str) -> list[re.Match[str]]:
        """The images, at any depth, whose path ends in `pattern` and a JPEG or PNG ending. `.string` is the path."""
        names = list_images(self.location, remember=True) if self.given_names is None else self.given_names
        wanted = re.compile(rf"(?:^|/){pattern}\.(?:jpe?g|png)$", re.IGNORECASE)
        return [match for match in map(wanted.search, names) if match]

    def find_file(self, name: str) -> Path | None:
        """The first file of this name, or pattern, within three folders of the top."""
        files = (file for depth in range(3) for file in sorted(self.location.glob("*/" * depth + name)))
        return next((file for file in files if not file.name.startswith(".")), None)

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
