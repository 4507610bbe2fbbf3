"""The classes and functions from outside that a checkpoint may name."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from lookalike.errors import LookalikeError, first_line

Part = TypeVar("Part", bound=Callable[..., Any])

GIVEN_ARGUMENTS = "_lookalike_arguments"
_ENTRY_POINTS, _VARIABLE = "lookalike.parts", "LOOKALIKE_PARTS"
_parts: dict[str, Callable[..., Any]] = {}


def register(part: Part) -> Part:
    """Lets checkpoints hold a class or a pooling function of your own, under its name. Use it as a decorator.

    A checkpoint stores the class's name, the arguments that it was built with, and its tensors. Opening a file
    never imports what it names, so register the class again wherever the checkpoint is opened. For commands such as
    `eval.py` and `lookalike index`, name its module in the environment variable `LOOKALIKE_PARTS`, or give your package
    an entry point in the group `lookalike.parts`.

    Example:
        ```python
        @register
        class TwoLayers(nn.Sequential):
            def __init__(self, in_features: int, out_features: int):
                super().__init__(nn.Linear(in_features, 512), nn.GELU(), nn.Linear(512, out_features))


        model = DeepHashing(head=TwoLayers)
        ```
    """
    if not inspect.isclass(part) and not inspect.isfunction(part):
        raise LookalikeError(f"`register` takes a class or a function, not a {type(part).__name__}. Give its class.")
    known = _parts.get(part.__name__, part)
    if known.__module__ != part.__module__ and "__main__" not in (known.__module__, part.__module__):
        raise LookalikeError(
            f"{part.__name__} is registered by both {known.__module__} and {part.__module__}. Rename one of them."
        )
    if inspect.isclass(part) and _parts.get(part.__name__) is not part:
        _record_arguments(part)
    _parts[part.__name__] = part
    return part


def registered() -> Mapping[str, Callable[..., Any]]:
    """The parts that the user's code, the modules in LOOKALIKE_PARTS and installed packages have registered."""
    _load_plugins(named_modules())
    return _parts


def named_modules() -> tuple[str, ...]:
    """The modules that LOOKALIKE_PARTS lists."""
    return tuple(os.environ.get(_VARIABLE, "").replace(",", " ").split())


def how_to_register(name: str) -> str:
    return (
        f"Call lookalike.register({name}) first. For a command, set {_VARIABLE} to the module that does, "
        f"or give its package an entry point in the group {_ENTRY_POINTS}."
    )


def _record_arguments(cls: Any) -> None:
    """Makes the class remember its constructor's arguments, from which a checkpoint builds it again."""
    construct = cls.__init__

    @functools.wraps(construct)
    def recording(self: Any, *positional: Any, **named: Any) -> None:
        construct(self, *positional, **named)
        given = inspect.signature(construct).bind(self, *positional, **named)
        given.apply_defaults()
        if type(self).__init__ is recording:  # and not a subclass's, with other arguments
            object.__setattr__(self, GIVEN_ARGUMENTS, dict(list(given.arguments.items())[1:]))

    cls.__init__ = recording


@functools.cache
def _load_plugins(modules: tuple[str, ...]) -> None:
    loaders = {point.value: point.load for point in entry_points(group=_ENTRY_POINTS)}
    loaders |= {name: functools.partial(importlib.import_module, name) for name in modules}
    for name, load in loaders.items():
        try:
            loaded = load()
        except Exception as error:
            raise LookalikeError(
                f"{name} should register parts, but cannot be imported ({first_line(error)}). "
                f"Put it on PYTHONPATH, or take it out of {_VARIABLE} or its package."
            ) from error
        if not inspect.ismodule(loaded):
            register(loaded)
