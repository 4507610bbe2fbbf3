"""What the names of a table's files say of their rows: partitions such as `label=crab/`, and splits."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from lookalike.data.sources.photo_list import split_kinds

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NUMBER_AND_SUFFIX = re.compile(r"([-_.]?\d+-of-\d+.*|[-_.]?\d+)?\.(parquet|jsonl|ndjson|tar|tar\.gz|tgz)$", re.I)


def partitions(file: str) -> dict[str, str]:
    """The columns in the file's folder names, as Spark and pyarrow write them."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in file.split("/")[:-1] if "=" in folder[1:])
    return {column: "" if value == _NO_PARTITION else value for column, value in pairs}


def splits(files: Sequence[str]) -> dict[str, str]:
    """Each file's split, from the first folder or file name at which two splits stand side by side.

    A file there that names no split keeps its own name, which training then refuses. Without splits, it is empty.
    """
    places = {file: _NUMBER_AND_SUFFIX.sub("", file).split("/") for file in files}
    for depth in range(max(map(len, places.values()))):
        names = {file: parts[depth] for file, parts in places.items() if len(parts) > depth}
        kinds = split_kinds({name for name in names.values() if "=" not in name})
        if len(set(kinds.values())) > 1:
            return {file: kinds.get(names.get(file, ""), file) for file in files}
    return {}
