"""What a source holds now, beside what its index or its embeddings have seen. Only what differs is kept, on disk."""

import marshal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import xxhash

from lookalike.data.sources.cells import cell_values, texts
from lookalike.data.sources.pictures import OutOfReach
from lookalike.data.sources.rows import Notes, Rows
from lookalike.data.sources.source import Source
from lookalike.errors import LookalikeError
from lookalike.images.decode import UnreadableImage
from lookalike.index.encoding.records import Found
from lookalike.index.items import LABEL
from lookalike.spool import Spool
from lookalike.terminal import progress_bar
from lookalike.threads import chunks

_ROWS_AT_ONCE = 16_384
_MOST_REMARKS = 10
_MARSHAL_VERSION = 2  # later ones write equal values differently where they are one object


@dataclass(frozen=True)
class Scan:
    """
    Attributes:
        changed: the rows that are new or not as they were, with their stamps. Beside them is each one's `seen`.
        unlisted: the added files that the source does not list.
        is_unchanged: for each `seen` that was given, whether the source says just that again.
        failures: by name, why a listed file cannot be looked at.
        types: of the source's columns.
    """

    source: Source
    changed: Spool[tuple[Rows, list[int]]]
    num_changed: int
    unlisted: Sequence[Found]
    is_unchanged: np.ndarray
    failures: Mapping[str, UnreadableImage]
    types: Mapping[str, Any]
    notes: Notes

    def files(self, *, with_cells: bool = True) -> Iterator[Found]:
        parts = (as_files(rows, seen, with_cells=with_cells) for rows, seen in self.changed)
        return chain(chain.from_iterable(parts), self.unlisted)

    def out_of_reach(self, names: Iterable[str]) -> dict[str, str]:
        """For each of these images that may well be there, the folder, link or address that hides it."""
        hides, found, root = dict.fromkeys(self.notes.unreachable, True), {}, self.source.pictures.root
        for name in names:
            if isinstance(self.failures.get(name), OutOfReach):
                found[name] = name
            elif self.source.is_folder or name in self.failures:
                for place in map(str, (*PurePosixPath(name).parents[-2::-1], name)):
                    if place not in hides and (place != name or name in self.failures):
                        hides[place] = isinstance(root, Path) and _leads_nowhere(root / place)
                    if hides.get(place):
                        found[name] = place
                        break
        return found


def scan(source: Source, seen: np.ndarray, scratch: Path | None, added: Iterable[tuple[str | None, str]] = ()) -> Scan:
    """Reads no image.

    Args:
        seen: what `Found.seen` was for each row of the target. 0 matches none.
        added: the id and the name of each file that is looked at even if the source does not list it.
    """
    order = seen.argsort()
    ordered, is_unchanged = np.append(seen[order], 0), np.zeros(len(seen), bool)
    changed, failures, notes = Spool[tuple[Rows, list[int]]](scratch), dict[str, UnreadableImage](), Notes()
    unlisted, types, count, num_changed = list(added), dict[str, Any](), 0, 0
    with progress_bar() as bar:
        task = bar.add_task("Looking for changes", total=None)
        for rows in source.items():
            notes, count = _with_notes(notes, rows), count + len(rows)
            types = {name: column.type for name, column in rows.columns.items()} | types
            unlisted = _not_among(unlisted, rows)
            for places in chunks(range(len(rows)), _ROWS_AT_ONCE):
                some, errors = _stamped(rows if len(places) == len(rows) else rows.take(places), source)
                now = _fingerprints(some)
                is_known = ordered[found := ordered[:-1].searchsorted(now)] == now
                is_unchanged[order[found[is_known]]] = True
                if len(others := np.flatnonzero(~is_known)):
                    some = some.take(others.tolist()) if len(others) < len(some) else some
                    changed.extend([(replace(some, notes=Notes()), now[others].tolist())])
                failures, num_changed = failures | errors if errors else failures, num_changed + len(others)
                bar.advance(task, len(places))
    if not count:
        causes = [*(f"Skipped {name}: {why}." for name, why in list(notes.skipped.items())[:3]), *notes.remarks]
        advice = " ".join(causes) or "Check the path, and that its drive is mounted."
        raise LookalikeError(f"{source.title} holds no photos. {advice}")
    own, errors = _stamped(Rows.of([name for _, name in unlisted], keys=[key for key, _ in unlisted]), source)
    files = [file._replace(is_listed=False) for file in as_files(own, [0] * len(own))]
    return Scan(source, changed, num_changed + len(files), files, is_unchanged, failures | errors, types, notes)


def as_files(rows: Rows, seen: Sequence[int], *, with_cells: bool = True) -> list[Found]:
    cells: Iterable[Any] = repeat({})
    if with_cells:
        columns = {LABEL: [labels or None for labels in rows.labels]}
        columns |= {name: cell_values(column) for name, column in rows.columns.items() if name != LABEL}
        pairs = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
        cells = ({name: values for name, values in row if values is not None} for row in pairs)
    return list(map(Found, rows.keys, rows.names, cells, rows.stamps, seen, rows.digests))  # type: ignore[arg-type]


def _fingerprints(rows: Rows) -> np.ndarray:
    """A hash of all that the source says of each row."""
    types = [(name, str(column.type)) for name, column in rows.columns.items()]
    header = xxhash.xxh3_64_intdigest(ascii(types).encode())
    said = zip(rows.keys, rows.names, rows.stamps, rows.labels, *map(texts, rows.columns.values()), strict=True)
    hashes = map(xxhash.xxh3_64_intdigest, map(marshal.dumps, said, repeat(_MARSHAL_VERSION)), repeat(header))
    return np.fromiter(hashes, np.uint64, len(rows)).view(np.int64)


def _stamped(rows: Rows, source: Source) -> tuple[Rows, dict[str, UnreadableImage]]:
    """The rows whose files can be looked at, with their stamps. And why the others cannot."""
    if None not in rows.stamps:
        return rows, {}
    stamps: list[Any] = source.pictures.completed_stamps(rows.names, rows.stamps)
    errors = {name: stamp for name, stamp in zip(rows.names, stamps, strict=True) if isinstance(stamp, UnreadableImage)}
    rows = replace(rows, stamps=stamps)
    return rows.take([at for at, name in enumerate(rows.names) if name not in errors]) if errors else rows, errors


def _not_among(added: list[tuple[str | None, str]], rows: Rows) -> list[tuple[str | None, str]]:
    """A row lists an added file if it has its id, or its name and no other id."""
    if not added:
        return added
    keys, names = set(rows.keys), set(rows.names)
    without_key = {name for key, name in zip(rows.keys, rows.names, strict=True) if key is None}
    return [
        (key, name)
        for key, name in added
        if (key not in keys and name not in without_key if key else name not in names)
    ]


def _with_notes(so_far: Notes, rows: Rows) -> Notes:
    notes = rows.notes
    boxes = ["The table's boxes were not used: an index holds whole photos."] * any(rows.boxes)
    problems = [f"Training would refuse this: {problem}" for problem in notes.problems[:1]]
    remarks = list(dict.fromkeys([*so_far.remarks, *boxes, *notes.remarks, *problems]))[:_MOST_REMARKS]
    unreachable = list(dict.fromkeys([*so_far.unreachable, *notes.unreachable]))
    return Notes(skipped={**so_far.skipped, **notes.skipped}, unreachable=unreachable, remarks=remarks)


def _leads_nowhere(path: Path) -> bool:
    """A drive that is away leaves its link dangling, or pointing at an empty mount point."""
    try:
        return path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir())))
    except OSError:
        return True
