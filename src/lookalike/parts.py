"""Parts that users pass in: as objects, or as classes and partials that wait for what only a run knows."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any

from lookalike.errors import LookalikeError, first_line

Unused = tuple[Sequence[str], str]  # config keys that have no effect as things are set, and why


def python_only(default: Any = None, **options: Any) -> Any:
    """A dataclass field that is no key of its config group."""
    return field(default=default, metadata={"key": False}, **options)


def name_of(part: Any) -> str:
    maker = part.func if isinstance(part, partial) else part
    return getattr(maker, "__name__", type(maker).__name__)


def takes(function: Callable[..., Any], argument: str) -> bool:
    return argument in _parameters(function)


def completed(part: Any, **known: Any) -> Any:
    """An object as it is; a class or a partial, called with what it asks for of `known`."""
    return call(part, **known) if isinstance(part, type | partial) else part


def call(factory: Callable[..., Any], *arguments: Any, **known: Any) -> Any:
    """Of `known`, it gets those that its signature names and that a partial has not set."""
    given = factory.keywords if isinstance(factory, partial) else {}
    for name, value in given.items():
        default = getattr(_parameters(factory).get(name), "default", None)
        if isinstance(default, int | float) and isinstance(value, str):
            raise LookalikeError(
                f"{name_of(factory)} takes a value like {default} as its {name}, not the word {value}."
            )
    try:
        wanted = {name: value for name, value in known.items() if takes(factory, name) and name not in given}
        return factory(*arguments, **wanted)
    except (TypeError, ValueError, AssertionError) as error:
        offered = f" Lookalike fills in {', '.join(known)}." if known else ""
        raise LookalikeError(
            f"{name_of(factory)} cannot be built: {first_line(error)}. Check its arguments.{offered}"
        ) from error


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function.func if isinstance(function, partial) else function).parameters
