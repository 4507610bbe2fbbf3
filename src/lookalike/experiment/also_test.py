"""The further data sets that `also_test` names."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError, suggestion
from lookalike.experiment.build import build
from lookalike.experiment.config import CONFIG_MODULE

_LOADING_KEYS = ("batch_size", "encoding_batch_size", "num_workers", "image_size")
_FORMS = "a folder, a table, NAME:PATH, or {data:NAME,path:PATH,...}"


def further_data(config: Mapping[str, Any]) -> dict[str, RetrievalDataModule]:
    """By the name of each one's folder in the run's. They are read now, so that a slip shows before any training."""
    if not isinstance(entries := config.get("also_test") or [], list):
        raise LookalikeError(f"also_test takes a list, as 'also_test=[{entries}]'. An entry is {_FORMS}.")
    loading, found = {key: config["data"][key] for key in _LOADING_KEYS if key in config["data"]}, {}
    for number, entry in enumerate(entries, 1):
        try:
            data = build(loading | data_settings(entry))
            if data.dataset.test is None:
                raise LookalikeError("It has no queries to score. Give labelled photos, or query and gallery rows.")
        except LookalikeError as error:
            raise LookalikeError(f"also_test's entry {entry}: {error}") from error
        name = Path(str(data.path)).resolve().stem if data.path else data.dataset.name
        found[f"test-{number}-" + re.sub(r"[^\w.-]+", "-", name)] = data
    return found


def data_settings(entry: Any) -> dict[str, Any]:
    """The `data` config that an entry stands for."""
    choices = {file.stem: file for file in Path(str(files(CONFIG_MODULE))).glob("data/[!_]*.yaml")}
    if isinstance(entry, str):
        name, _, path = entry.partition(":")
        if name in choices and not Path(entry).exists():
            entry = {"data": name, "path": path or None}
        else:
            entry = {
                "data": "folder" if Path(entry).expanduser().is_dir() or not Path(entry).suffix else "manifest",
                "path": entry,
            }
    if not isinstance(entry, Mapping) or not {"data", "_target_"} & entry.keys():
        raise LookalikeError(f"Give {_FORMS}.")
    if "data" not in entry:
        return dict(entry)
    if (name := str(entry["data"])) not in choices:
        raise LookalikeError(f"There is no data={name}.{suggestion(name, list(choices))}")
    own = yaml.safe_load(choices[name].read_text("utf-8"))
    target = own.pop("defaults")[0].removeprefix("/").partition("@")[0]
    return {"_target_": target} | own | {key: value for key, value in entry.items() if key != "data"}
