"""A class hierarchy of any depth, from a file of child and parent pairs."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from lookalike.data.tables import read_table, tidy
from lookalike.errors import LookalikeError


def read_hierarchy(path: Path, class_names: Sequence[str]) -> dict[str, set[str]]:
    """The header names the columns `child` and `parent`: published files differ in which comes first."""
    spellings = {tidy(name).casefold(): name for name in class_names}
    parents: dict[str, set[str]] = {}
    for row, cells in read_table(path, required=["child", "parent"]):
        if not cells["child"]:
            raise LookalikeError(f"{path}, row {row} has a parent but no child. Fill it in, or delete the row.")
        if cells["parent"]:
            child, parent = (spellings.setdefault(tidy(name).casefold(), tidy(name)) for name in cells.values())
            parents.setdefault(child, set()).add(parent)
    if parents.keys().isdisjoint(class_names):
        raise LookalikeError(
            f"No child in {path} is a class of this data, whose labels look like {', '.join(class_names[:3])}. "
            "Check the names, and which column is which."
        )
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise LookalikeError(f"{path} goes in a circle: {' > '.join(error.args[1])}. Remove one pair.") from None
    return parents
