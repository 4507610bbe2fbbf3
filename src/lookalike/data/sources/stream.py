"""Going through a source once, and keeping what is to be said of it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from lookalike.data.sources.photo_list import Photo
from lookalike.data.sources.pictures import Pictures
from lookalike.data.sources.source import Source
from lookalike.errors import LookalikeError
from lookalike.images.decode import UnreadableImage
from lookalike.threads import batches

_MOST_REMARKS = 10


class Stream:
    """Its attributes are whole once it has been gone through.

    Attributes:
        columns: of a table, in `plain` spelling.
        skipped: folders and links that could not be followed, with the reason.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.columns: set[str] = set()
        self.skipped: dict[str, str] = {}
        self._unreachable: list[str] = []
        self._remarks: dict[str, None] = {}

    def __iter__(self) -> Iterator[list[Photo]]:
        is_empty = True
        for part in self.source.parts():
            self.columns |= part.columns
            self.skipped |= part.skipped
            self._unreachable += part.unreachable
            boxes = ["The table's boxes were not used: an index holds whole photos."] * any(
                photo.box for photo in part.entries
            )
            problems = [f"Training would refuse this: {problem}" for problem in part.problems[:1]]
            self._remarks |= dict.fromkeys([*boxes, *part.remarks, *problems])
            is_empty &= not part.entries
            yield from batches(part.items or part.entries)
        if is_empty:
            causes = [*(f"Skipped {name}: {reason}." for name, reason in list(self.skipped.items())[:3]), *self.remarks]
            advice = " ".join(causes) or "Check the path, and that its drive is mounted."
            raise LookalikeError(f"{self.source.title} holds no photos. {advice}")

    @property
    def remarks(self) -> list[str]:
        return list(self._remarks)[:_MOST_REMARKS]

    def obstacles(self, names: Iterable[str]) -> dict[str, str]:
        """For each photo that has one, the folder or link on the way to it that hides whether it is still there."""
        hides, found, root = dict.fromkeys(self._unreachable, True), {}, self.source.pictures.root
        for name in names:
            for place in map(str, (*PurePosixPath(name).parents[-2::-1], name)):
                if place not in hides:
                    hides[place] = isinstance(root, Path) and _leads_nowhere(root / place)
                if hides[place]:
                    found[name] = place
                    break
        return found


def stamps_of(photos: Sequence[Photo], pictures: Pictures) -> list[int | UnreadableImage]:
    """Some sources give them with their list."""
    looked_up = iter(pictures.stamps([photo.name for photo in photos if photo.stamp is None]))
    return [next(looked_up) if photo.stamp is None else photo.stamp for photo in photos]


def _leads_nowhere(path: Path) -> bool:
    """A drive that is away leaves its link dangling, or pointing at an empty mount point."""
    try:
        return path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir())))
    except OSError:
        return True
