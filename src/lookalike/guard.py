"""Turning what can go wrong into a line or two and an exit status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from lookalike.errors import LookalikeError, LookalikeWarning
from lookalike.terminal import note, printable
from lookalike.threads import limit_threads

INTERRUPTED = 130


def explain(error: BaseException) -> str | None:
    """What to tell the user. None for a bug, which deserves its traceback."""
    if isinstance(error, LookalikeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        place = f": {error.filename}" if error.filename else ""
        return f"{error.strerror}{place}. Check the path, its permissions and the free space, and run this again."
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"This needs the package {error.name}, which is not installed. Install it, or Lookalike with its extras."
    return None


def stop_on_sigterm() -> None:
    """A scheduler's SIGTERM then ends a run as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def show_warnings_plainly() -> None:
    """Ours are written for users, and need no place in the source."""
    format_others = warnings.formatwarning

    def format_ours(message: Any, category: type[Warning], *place: Any) -> str:
        return (
            f"{printable(str(message))}\n" if category is LookalikeWarning else format_others(message, category, *place)
        )

    warnings.formatwarning = format_ours  # type: ignore[assignment]


def exit_after(command: Callable[[], int | None]) -> NoReturn:
    limit_threads()
    stop_on_sigterm()
    show_warnings_plainly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the terminal's encoding
    try:
        status = command()
    except KeyboardInterrupt:
        note("Stopped.")
        status = INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        note(f"error: {message}")
        status = 1
    sys.exit(status or 0)
