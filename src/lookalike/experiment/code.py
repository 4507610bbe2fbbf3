"""The code that a run was made with: the user's own modules, Lookalike's, and the loss's arguments."""

import ast
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from lookalike import __version__
from lookalike.experiment.reports.tables import flattened
from lookalike.files import bytes_digest, json_digest
from lookalike.nn.registry import named_modules, registered
from lookalike.parts import name_of

# The folders of Lookalike that a figure depends on. A researcher may well edit them in a clone.
_OWN_FOLDERS = ("data", "evaluation", "images", "methods", "nn", "reranking", "search", "training")
_NEVER_THE_USERS = {"lookalike", "torch", "torchvision", *sys.stdlib_module_names}


def code_of(config: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """What `provenance.code` holds. The commit is that of the first of the user's modules, or of the working folder."""
    files = _users_files(_named_modules(config))
    folder = next((file.parent for file in files.values()), Path.cwd())
    return {
        "version": __version__,
        "source": _source_digest(),
        "modules": {name: _read(file, id(sys.modules.get(name)))[0] for name, file in sorted(files.items())},
        "loss": _resolved_loss(model),
        **_commit(folder),
    }


def code_change(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """What differs between the code of two runs, as the end of a sentence. None if they are of the same code.

    Another release of Lookalike is no change here, as its runs must go on. A report keeps them in rows of their own.
    """
    names = sorted({*stored["modules"], *now["modules"]})
    if changed := [name for name in names if stored["modules"].get(name) != now["modules"].get(name)]:
        return f"{', '.join(changed)} {'has' if len(changed) == 1 else 'have'} changed"
    if stored["version"] != now["version"]:
        return None
    if stored["source"] != now["source"]:
        return "Lookalike's own source has changed"
    if stored["loss"] != now["loss"]:
        return f"the loss was {json.dumps(stored['loss'])}, and is now {json.dumps(now['loss'])}"
    return None


def _named_modules(config: Mapping[str, Any]) -> list[str]:
    """The modules that the config names, with their packages, and those that give it a registered part."""
    flat = flattened({group: settings for group, settings in config.items() if group != "logger"})
    targets = [str(value) for key, value in flat.items() if key.endswith("_target_") and value]
    pooling = str(flat.get("model.pooling"))
    poolings = [part.__module__ for name, part in registered().items() if name.removesuffix("_pool") == pooling]
    return [*targets, *poolings, *named_modules()]


def _users_files(names: list[str]) -> dict[str, Path]:
    """The files of these modules and of all that they import, as far as they are the user's own.

    Imports are read from the source. What happens to be loaded would depend on a sweep's earlier jobs.
    """
    files: dict[str, Path] = {}
    waiting = list(names)
    while waiting:
        parts = waiting.pop(0).split(".")
        for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)) if _is_users(parts[0]) else ():
            if name not in files and (spec := _find(name)) and spec.origin and spec.origin.endswith(".py"):
                files[name] = Path(spec.origin)
                waiting += _imports(_read(files[name], id(sys.modules.get(name)))[1], spec.parent or "")
    return files


@cache
def _read(file: Path, module_id: int) -> tuple[str, bytes]:
    """A file's digest and text. It is read once for each import, so an edit during a sweep is not taken for loaded."""
    text = file.read_bytes()
    return bytes_digest(text)[:16], text


def _imports(source: bytes, package: str) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # a file that is only imported on demand, and is being edited
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _find(name: str) -> ModuleSpec | None:
    """Finds a module without importing it or its packages."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return find_spec(name)
    package = _find(name.rpartition(".")[0])
    folders = package.submodule_search_locations if package else None
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _is_users(package: str) -> bool:
    """Whether it is neither part of Python nor installed from a package index."""
    if package in _NEVER_THE_USERS or not package or (spec := _find(package)) is None:
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return not {"site-packages", "dist-packages"} & set(place.parts) or package in _installed_from_source()


@cache
def _installed_from_source() -> set[str]:
    """The packages that pip has installed from a folder, a file or a repository."""
    direct = [each for each in distributions() if each.read_text("direct_url.json")]
    return {file.parts[0].removesuffix(".py") for each in direct for file in each.files or ()}


@cache
def _source_digest() -> str:
    root = Path(__file__).parents[1]
    files = sorted(
        file.relative_to(root).as_posix() for folder in _OWN_FOLDERS for file in root.glob(f"{folder}/**/*.py")
    )
    return json_digest({name: (root / name).read_text("utf-8") for name in files})[:16]


def _resolved_loss(model: Any) -> dict[str, Any] | None:
    """The loss's name and its arguments, with their defaults. Those that the data fills in are left out."""
    if not hasattr(model, "own_loss") or (loss := model.own_loss() if model.loss is None else model.loss) is None:
        return None
    arguments = {}
    if isinstance(loss, type | partial):
        given = loss if isinstance(loss, partial) else partial(loss)
        bound = inspect.signature(given.func).bind_partial(*given.args, **given.keywords)
        bound.apply_defaults()
        arguments = {name: value for name, value in bound.arguments.items() if value not in ((), {})}
    return json.loads(json.dumps({"name": name_of(loss), "arguments": arguments}, default=name_of))


def _commit(folder: Path) -> dict[str, Any]:
    """Both values are None outside a git repository. Files that git does not track leave a tree clean."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "clean": None}
    commit = next(os.fsdecode(line.split()[-1]) for line in lines if line.startswith(b"# branch.oid"))
    return {"commit": commit, "clean": all(line.startswith(b"#") for line in lines)}
