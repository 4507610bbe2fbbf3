"""The one exception that users are meant to see."""

import difflib
from collections.abc import Collection


class LookalikeError(Exception):
    """Bad input. The message names the cause and the fix, and commands print it without a traceback."""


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
