"""The one exception and the one warning that users are meant to see, and checks that raise it."""

import dataclasses
import difflib
import numbers
from collections.abc import Collection
from typing import Any


class LookalikeError(Exception):
    """Bad input. The message names the cause and the fix, and commands print it without a traceback."""


class LookalikeWarning(UserWarning):
    """Something was guessed, or will not work later. The message says what, and how to settle it."""


def suggestion(typed: object, choices: Collection[str]) -> str:
    """A sentence to end a message with, or nothing where no choice is close."""
    close = difflib.get_close_matches(str(typed), choices, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LookalikeError(f"{name}={value} is not one of: {', '.join(choices)}.{suggestion(value, choices)}")


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if type(value) is not int or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise LookalikeError(f"{name}={value} does not work: give a whole number {span}.")


def require_number(name: str, value: object, least: float = 0.0, most: float = float("inf")) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        span = f"of at least {least:g}" if most == float("inf") else f"from {least:g} to {most:g}"
        raise LookalikeError(f"{name}={value} does not work: give a number {span}.")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:")[:200] if lines else type(error).__name__


def require_switch(name: str, value: object) -> None:
    """Any word would count as true."""
    if value not in (True, False):
        raise LookalikeError(f"{name}={value} does not work: give true or false.")


def require_field_types(arguments: Any, group: str) -> None:
    """Of a dataclass's switches and floats, which are config keys: those of a user's subclass too."""
    for field in dataclasses.fields(arguments):
        value = getattr(arguments, field.name)
        if field.type is bool or (field.type == bool | None and value is not None):
            require_switch(f"{group}.{field.name}", value)
        elif field.type is float and not isinstance(value, numbers.Real):
            raise LookalikeError(f"{group}.{field.name}={value} does not work: give a number.")
