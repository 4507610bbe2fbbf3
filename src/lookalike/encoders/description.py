"""An encoder's parts as JSON: each part's class, and the arguments that build it again.

A part keeps each argument of its constructor in an attribute of the same name.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from lookalike.errors import LookalikeError

_PREFIX = "lookalike."


def class_name(cls: type) -> str:
    """Without the module, so that moving a class does not orphan stored files."""
    return _PREFIX + cls.__name__


def describe(part: Any) -> Any:
    if isinstance(part, str | int | float | None):
        return part
    if isinstance(part, Mapping):
        return {"mapping": dict(part)}
    if isinstance(part, list | tuple):
        return [describe(item) for item in part]
    arguments = {name: describe(getattr(part, name)) for name in inspect.signature(type(part)).parameters}
    return {"class": class_name(type(part)), "arguments": arguments}


def rebuild(description: Any, allowed: Mapping[str, type]) -> Any:
    """Only the `allowed` classes are built: nothing that a file names is ever imported."""
    if isinstance(description, list):
        return [rebuild(item, allowed) for item in description]
    if not isinstance(description, dict):
        return description
    if "mapping" in description:
        return description["mapping"]
    if description["class"] not in allowed:
        raise LookalikeError(f"it names {description['class']}, which is no part of Lookalike's encoders")
    arguments = {name: rebuild(value, allowed) for name, value in description["arguments"].items()}
    return allowed[description["class"]](**arguments)
