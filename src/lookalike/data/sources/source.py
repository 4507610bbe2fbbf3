"""A collection as an index reads it: one photo after the other."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lookalike.data.sources.folder import read_folder
from lookalike.data.sources.manifest import read_manifest
from lookalike.data.sources.photo_list import Photo
from lookalike.data.sources.pictures import Pictures
from lookalike.errors import LookalikeError


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        columns: of a table, in `plain` spelling. None for a folder.
        changed_at: when the table was last changed, in seconds since 1970.
        skipped: folders and links that could not be followed, with the reason.
        unreachable: those of them that may hold photos.
    """

    photos: Callable[[], Iterable[Photo]]
    pictures: Pictures
    columns: frozenset[str] | None = None
    changed_at: float = 0.0
    skipped: Mapping[str, str] = field(default_factory=dict)
    unreachable: Sequence[str] = ()
    remarks: Sequence[str] = ()

    def obstacles(self, names: Iterable[str]) -> dict[str, str]:
        """For each photo that has one, the folder or link on the way to it that hides whether it is still there."""
        hides, found = dict.fromkeys(self.unreachable, True), {}
        for name in names:
            for place in map(str, (*PurePosixPath(name).parents[-2::-1], name)):
                if place not in hides:
                    hides[place] = _leads_nowhere(self.pictures.root / place)
                if hides[place]:
                    found[name] = place
                    break
        return found


def open_source(path: Path, label_separator: str | None = None) -> Source:
    if not path.exists():
        raise LookalikeError(f"{path} does not exist. Check the path, and that its drive is mounted.")
    if path.is_dir() and label_separator is not None:
        raise LookalikeError(f"--label-separator is for a table, and {path} is a folder. Leave it out.")
    changed_at = max((stat := path.stat()).st_mtime, stat.st_ctime)
    listed = read_folder(path) if path.is_dir() else read_manifest(path, label_separator)
    if not listed.entries:
        causes = [*(f"Skipped {name}: {reason}." for name, reason in list(listed.skipped.items())[:3]), *listed.remarks]
        advice = " ".join(causes) or "Check the path, and that its drive is mounted."
        raise LookalikeError(f"{path} holds no photos. {advice}")
    remarks = [*listed.remarks, *(f"Training would refuse this: {problem}" for problem in listed.problems[:1])]
    if any(photo.box for photo in listed.entries):
        remarks.insert(0, "The table's boxes were not used: an index holds whole photos.")
    photos, columns = listed.items or listed.entries, None if path.is_dir() else listed.columns
    return Source(
        lambda: photos, Pictures(listed.root), columns, changed_at, listed.skipped, listed.unreachable, remarks
    )


def _leads_nowhere(path: Path) -> bool:
    """A drive that is away leaves its link dangling, or pointing at an empty mount point."""
    try:
        return path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir())))
    except OSError:
        return True
