"""The commands that keep an index in service."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lookalike.errors import LookalikeError
from lookalike.terminal import counted, note, say

Several = list[str] | None

app = typer.Typer()


@app.command(epilog="Example: lookalike serve photos.index --port 8000")
def serve(
    index: Path,
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[Several, Option(metavar="NAME", help="A name by which a proxy reaches it.")] = None,
    api_key_file: Annotated[Path | None, Option(help="Callers must send one of its lines as a bearer token.")] = None,
    read_key_file: Annotated[Path | None, Option(help="Likewise, with keys that may search and not change.")] = None,
    writable: Annotated[bool, Option("--writable", help="Take changes to the index.")] = False,
    is_open: Annotated[bool, Option("--open", help="Do without a key, for others and for changes too.")] = False,
    allow_origin: Annotated[Several, Option(metavar="ORIGIN", help="A web site whose pages may call it.")] = None,
    show_paths: Annotated[bool, Option("--show-paths", help="Give callers on this machine each hit's path.")] = False,
    access_log: Annotated[bool, Option(help="Write a line of JSON for each request to standard error.")] = True,
) -> None:
    """Search an index over HTTP, and in a browser."""
    try:
        from lookalike.server.access import Access, read_keys
        from lookalike.server.run import serve
    except ModuleNotFoundError as error:
        raise LookalikeError(f"The server needs {error.name}. Run: pip install 'lookalike[serve]'") from error
    keys, search_keys = (read_keys(file) if file else () for file in (api_key_file, read_key_file))
    access = Access(keys, writable, is_open, allow_host or (), allow_origin or (), search_keys, show_paths)
    serve(index, host, port, access, access_log)


@app.command(epilog="Example: lookalike check photos.index")
def check(index: Path) -> None:
    """Read a whole index against its checksums."""
    from lookalike.index.storage import backup as copies
    from lookalike.index.storage.snapshot import FIRST_CHECKED_FORMAT

    snapshot = copies.check(index)
    say(f"{index} is whole: {counted(len(snapshot), 'photo')}, of the fit {snapshot.header.encoder.fit}.")
    if snapshot.format_version < FIRST_CHECKED_FORMAT:
        say(f"Its format {snapshot.format_version} has no checksums, so only its structure was read.")


@app.command(epilog="Example: lookalike backup photos.index backups/monday")
def backup(index: Path, folder: Annotated[Path, Argument(help="A new one.")]) -> None:
    """Copy an index as it is now, while it is in use."""
    from lookalike.index.storage import backup as copies

    count, notes = copies.backup(index, folder)
    for text in notes:
        note(text)
    say(f"{folder} holds {counted(count, 'photo')}.")


@app.command(epilog="Example: lookalike restore backups/monday photos.index")
def restore(folder: Annotated[Path, Argument(help="A backup, or any other index.")], index: Path) -> None:
    """Put a backup in an index's place, while it is in use."""
    from lookalike.index.storage import backup as copies

    count, notes = copies.restore(folder, index)
    for text in notes:
        note(text)
    say(f"{index} holds the {counted(count, 'photo')} of {folder}.")


@app.command(epilog="Example: lookalike compact photos.index")
def compact(index: Path) -> None:
    """Write an index anew, which erases what was removed. Reads no photo."""
    from lookalike.index.storage.folder import IndexStore
    from lookalike.index.update import apply

    (store := IndexStore(index)).read_finished()
    apply.compact(store)
    say(f"{index} holds {counted(len(store.read_finished()), 'photo')}.")
