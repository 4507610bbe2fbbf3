"""Results go to standard output, notes and progress to standard error. Users' text is never markup."""

import textwrap
import threading
import time
from collections.abc import Iterable, Mapping, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

results = Console(markup=False, highlight=False, emoji=False)
notes = Console(markup=False, highlight=False, emoji=False, stderr=True)

_PIPE_WIDTH = 10_000
_MOST_SKIPPED = 20
_LEAST_SECONDS_BETWEEN_LINES, _MOST_SECONDS_BETWEEN_LINES = 5, 300


def printable(text: str) -> str:
    """Spell out control characters, so that a file name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    results.print(printable(text), soft_wrap=True)


def say_wrapped(text: str) -> None:
    """Prose in lines of 100 columns at most, also in a pipe. Paths are not broken."""
    say(
        textwrap.fill(
            text,
            min(results.width, 100) if results.is_terminal else 100,
            break_long_words=False,
            break_on_hyphens=False,
        )
    )


def note(text: str) -> None:
    notes.print(printable(text), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(printable(name), overflow="fold") for name in header)
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # A pipe has no width, and a folded path could not be searched for.
    width = None if results.is_terminal else _PIPE_WIDTH
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


class _ProgressLines(Progress):
    """Progress for a pipe or a log file: a line after a few seconds, and then at growing intervals."""

    def start(self) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._report, args=[self._stopped], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        pass

    def _report(self, stopped: threading.Event) -> None:
        started, wait = time.monotonic(), float(_LEAST_SECONDS_BETWEEN_LINES)
        while not stopped.wait(wait) and not self.disable:
            for task in (task for task in self.tasks if not task.finished):
                done = f": {task.completed:,.0f} of {task.total:,.0f}" if task.total else "..."
                note(f"{task.description}{done}")
            wait = min(max(wait, (time.monotonic() - started) / 5), _MOST_SECONDS_BETWEEN_LINES)


def progress_bar(*, in_bytes: bool = False) -> Progress:
    return (Progress if notes.is_terminal else _ProgressLines)(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn() if in_bytes else MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=notes,
        transient=True,
        auto_refresh=notes.is_terminal,  # otherwise `track` leaves the counting to a thread of the display
    )


def show_skipped(reasons: Mapping[str, str], whole_list: str) -> None:
    for name, reason in list(reasons.items())[:_MOST_SKIPPED]:
        note(f"Skipped {name}: {reason}.")
    if len(reasons) > _MOST_SKIPPED:
        note(f"Skipped {len(reasons) - _MOST_SKIPPED} more files: see {whole_list}.")


def counted(count: int, thing: str, things: str | None = None) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {things or thing + 's'}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    *first, last = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names
    return f"{', '.join(first)} and {last}" if first else last
