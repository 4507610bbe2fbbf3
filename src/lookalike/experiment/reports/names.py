"""The file of `lookalike report --names`: what to call methods and rows."""

from pathlib import Path

import yaml

from lookalike.data.sources.table import read_table
from lookalike.errors import LookalikeError, first_line


def read_names(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise LookalikeError(f"There is no file {path}. --names takes a table with the columns run and name, or YAML.")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        pairs = _mapping(path)
    else:
        pairs = [(cells["run"], cells["name"]) for _, cells in read_table(path, required=["run", "name"])]
    names: dict[str, str] = {}
    for run, name in pairs:
        run, name = " ".join(run.split()), " ".join(name.split())
        if run and name and names.setdefault(run, name) != name:
            raise LookalikeError(f"{path} calls {run} both {names[run]} and {name}. Keep one of them.")
    if not names:
        raise LookalikeError(f"{path} gives no name. Add a row for each run that you want to rename.")
    return names


def _mapping(path: Path) -> list[tuple[str, str]]:
    try:
        stored = yaml.load(path.read_bytes(), yaml.BaseLoader)  # this loader keeps every value as text
    except yaml.YAMLError as error:
        raise LookalikeError(f"Cannot read {path}: {first_line(error)}. Write lines such as csq: CSQ.") from error
    if not isinstance(stored, dict) or not all(isinstance(name, str) for name in stored.values()):
        raise LookalikeError(f"{path} must give each run one name, in lines such as csq: CSQ.")
    return list(stored.items())
