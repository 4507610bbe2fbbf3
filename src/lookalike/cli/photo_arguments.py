"""The arguments of the commands in `photo_commands`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from lookalike.errors import LookalikeError

DUPLICATE_SIMILARITY = 0.7


def add_photo_commands(command: Callable[[str, str, str], ArgumentParser]) -> None:
    """`command` takes a function's name, a summary and an example, and gives that command's parser."""
    index = command("photo_commands.index", "make or update an index of photos", "photos/ photos.index")
    index.add_argument("photos", type=Path, help="a folder or a manifest")
    index.add_argument("index", type=Path)
    index.add_argument("--checkpoint", type=Path, help="a trained model; without one, no labels are needed")
    index.add_argument(
        "--bytes", type=int, metavar="N", help="store each photo in N bytes, by a quantiser fitted on them"
    )
    index.add_argument("--refit", action="store_true", help="fit the quantiser anew, on the photos as they are now")
    index.add_argument("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps; default: cuda if there is one")
    index.add_argument("--devices", type=int, metavar="N", help="encode in N processes, each with a device of its own")
    index.add_argument("--force", action="store_true", help="drop photos that are out of reach, even all of them")
    index.add_argument("--forget-edits", action="store_true", help="undo what PhotoIndex.add and remove have done")

    search = command("photo_commands.search", "find the photos most like a query", "photos.index query.jpg -k 5")
    search.add_argument("index", type=Path)
    search.add_argument("queries", nargs="+", metavar="query", help="an image file")
    search.add_argument("-k", type=int, default=10, help="hits for each query (default: %(default)s)")
    search.add_argument("--json", dest="as_json", action="store_true", help="one JSON object a line")
    search.add_argument("--html", type=Path, metavar="FILE", help="also write a contact sheet")
    search.add_argument("--crop", type=_box, metavar="LEFT,TOP,RIGHT,BOTTOM", help="search for this part, in pixels")
    search.add_argument("--one-per-label", action="store_true", help="only each label's best photo")
    search.add_argument("--rerank", choices=["aqe", "qam", "qam_channels"], help="for float descriptors")
    search.add_argument(
        "--where", action="append", default=[], metavar="COLUMN=VALUE", help="only such photos; may be repeated"
    )
    search.add_argument("--min-score", type=float, metavar="SCORE", help="no hits below this; `info` suggests a value")

    serve = command("photo_commands.serve", "search an index over HTTP, and in a browser", "photos.index --port 8000")
    serve.add_argument("index", type=Path)
    serve.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    serve.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="a name by which a proxy reaches it"
    )

    duplicates = command(
        "photo_commands.duplicates", "list copies of the same picture; deletes nothing", "photos.index"
    )
    duplicates.add_argument("index", type=Path)
    duplicates.add_argument(
        "--similarity",
        type=float,
        default=DUPLICATE_SIMILARITY,
        help="from 0 to 1; lower finds more (default: %(default)s)",
    )
    duplicates.add_argument("--json", dest="as_json", action="store_true", help="one list of paths a line")

    export = command(
        "photo_commands.export", "write a model as ONNX, or an index's signatures for faiss", "model.ckpt model.onnx"
    )
    export.add_argument("source", type=Path, help="a checkpoint or an index")
    export.add_argument("file", type=Path, help="FILE.onnx for the model, or FILE.npy for an index's signatures")

    info = command("photo_commands.info", "describe an index, a checkpoint, photos or the cache", "runs/a/model.ckpt")
    info.add_argument("path", type=Path, nargs="?", help="an index, a checkpoint, a folder of photos or a table")
    info.add_argument("--json", dest="as_json", action="store_true")
    info.add_argument("--clear-cache", action="store_true", help="empty the cache")

    for parser in (index, info):
        parser.add_argument("--label-separator", metavar="SIGN", help="between several labels in one cell of a table")


def _box(text: str) -> tuple[float, ...]:
    from lookalike.data.inputs import parse_box

    try:
        return parse_box(text)
    except LookalikeError as error:
        raise ArgumentTypeError(error) from None
