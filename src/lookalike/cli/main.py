"""The `lookalike` command."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer
from typer import Option

from lookalike import __version__
from lookalike.cli import label_commands, operating_commands, photo_commands, research_commands, search_command
from lookalike.guard import INTERRUPTED, exit_after

_EXAMPLES = """\b
Examples:
  lookalike demo
  lookalike train model=hdsh data=folder data.path=photos/ output_dir=runs/a
  lookalike index photos/ photos.index --checkpoint runs/a/model.ckpt
  lookalike search photos.index query.jpg --html hits.html

`lookalike COMMAND --help` says more."""

app = typer.Typer(
    epilog=_EXAMPLES,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.add_typer(research_commands.app)
app.add_typer(photo_commands.app)
app.add_typer(search_command.app)
app.add_typer(label_commands.app)
app.add_typer(operating_commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Train, compare and run compact image-retrieval models."""


def main() -> NoReturn:
    # Python's last collections take two seconds once torch is loaded. A user's own code may need them, to close a file.
    if sys.argv[1:2] not in (["train"], ["eval"], ["reproduce"]):
        atexit.register(gc.freeze)
    exit_after(lambda: dispatch(sys.argv[1:]))


def dispatch(arguments: Sequence[str]) -> int:
    """The exit status."""
    try:
        app(list(arguments) or ["--help"], prog_name="lookalike")
    except SystemExit as end:
        if end.code == INTERRUPTED:
            raise KeyboardInterrupt from None
        if not isinstance(end.code, int):
            raise
        return end.code
    return 0
