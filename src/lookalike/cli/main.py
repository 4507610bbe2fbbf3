"""The `lookalike` command."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from lookalike.cli.guard import exit_after
from lookalike.data.sources import SOURCES

_EXAMPLES = """examples:
  lookalike demo
  lookalike train model=hdsh data=folder data.path=photos/ output_dir=runs/a
  lookalike index photos/ photos.index --checkpoint runs/a/model.ckpt
  lookalike search photos.index query.jpg --html hits.html

`lookalike COMMAND --help` says more."""


def main() -> NoReturn:
    exit_after(lambda: dispatch(sys.argv[1:]))


def dispatch(arguments: Sequence[str]) -> int | None:
    if arguments and arguments[0] in ("train", "eval"):
        from lookalike.cli.experiments import run

        return run(arguments[0], arguments[1:])
    parser = _parser()
    parsed, others = parser.parse_known_args(arguments or ["--help"])
    if "overrides" in parsed:  # they may stand on either side of the flags
        parsed.overrides += others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options = vars(parsed)
    module, _, function = options.pop("command").partition(".")
    status: int | None = getattr(import_module(f"lookalike.cli.{module}"), function)(**options)
    return status


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "lookalike",
        description="Train, compare and run compact image-retrieval models.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("lookalike"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(function: str, summary: str, example: str) -> ArgumentParser:
        name = function.partition(".")[2]
        epilog = f"example:\n  lookalike {name} {example}"
        added = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=RawDescriptionHelpFormatter
        )
        added.set_defaults(command=function)
        return added

    demo = command("research_commands.demo", "train HDSH and SPoC on bundled photographs", "runs/demo")
    demo.add_argument("folder", type=Path, nargs="?", default=Path("runs/demo"), help="default: %(default)s")

    commands.add_parser("train", help="train a model, or a sweep of them")
    commands.add_parser("eval", help="score a checkpoint")

    report = command("research_commands.report", "compare the runs below a folder", "runs/sweep")
    report.add_argument("folder", type=Path)

    download = command("research_commands.download", "fetch a benchmark", "oxford5k data/oxford5k")
    download.add_argument("name", choices=SOURCES)
    download.add_argument("folder", type=Path, nargs="?", help="default: data/NAME")
    download.add_argument("--mirror", metavar="URL", help="fetch the same file names from here instead")

    score = command("score.score", "score another tool's work", "vectors.npy --names names.txt data=holidays")
    score.add_argument("file", type=Path, help="descriptors or codes as .npy, or a Holidays result file")
    score.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE", help="data=NAME and its keys, as for eval")
    score.add_argument("--names", type=Path, help="one image name for each row; default: FILE with .txt")
    score.add_argument("--queries", type=Path, help="the queries' own signatures, as for cropped queries")
    score.add_argument("--query-names", type=Path, help="default: QUERIES with .txt")
    score.add_argument("--json", dest="as_json", action="store_true")

    match = command("match.match", "draw the closest local features of two photos", "a.jpg b.jpg -o matches.png")
    match.add_argument("first", type=Path)
    match.add_argument("second", type=Path)
    match.add_argument("-o", "--output", type=Path, default=Path("matches.png"), help="default: %(default)s")
    match.add_argument("-n", "--count", type=int, default=20, help="matches of each kind (default: %(default)s)")
    match.add_argument("--backbone", metavar="NAME", help="a timm or Hugging Face name; default: DINOv2-small")
    match.add_argument("--weights", default="pretrained", metavar="FILE", help="a local file of the backbone's weights")

    index = command("photo_commands.index", "make or update an index of photos", "photos/ photos.index")
    index.add_argument("photos", type=Path, help="a folder or a manifest")
    index.add_argument("index", type=Path)
    index.add_argument("--checkpoint", type=Path, help="a trained model; without one, no labels are needed")
    index.add_argument("--force", action="store_true", help="go on even if every indexed photo would be dropped")

    search = command("photo_commands.search", "find the photos most like a query", "photos.index query.jpg -k 5")
    search.add_argument("index", type=Path)
    search.add_argument("queries", nargs="+", metavar="query", help="an image file")
    search.add_argument("-k", type=int, default=10, help="hits for each query (default: %(default)s)")
    search.add_argument("--json", dest="as_json", action="store_true", help="one JSON object a line")
    search.add_argument("--html", type=Path, metavar="FILE", help="also write a contact sheet")
    search.add_argument("--crop", type=_box, metavar="LEFT,TOP,RIGHT,BOTTOM", help="search for this part, in pixels")
    search.add_argument("--one-per-label", action="store_true", help="only each label's best photo")
    search.add_argument("--rerank", choices=["aqe", "qam", "qam_channels"], help="for float descriptors")

    duplicates = command("photo_commands.duplicates", "list near-identical photos; deletes nothing", "photos.index")
    duplicates.add_argument("index", type=Path)
    duplicates.add_argument(
        "--similarity", type=float, default=0.7, help="from 0 to 1; lower finds more (default: %(default)s)"
    )
    duplicates.add_argument("--json", dest="as_json", action="store_true", help="one list of paths a line")

    export = command("photo_commands.export", "write an index's signatures for faiss", "photos.index signatures.npy")
    export.add_argument("index", type=Path)
    export.add_argument("file", type=Path)

    info = command("photo_commands.info", "describe an index, a checkpoint or the cache", "runs/a/model.ckpt")
    info.add_argument("path", type=Path, nargs="?", help="an index or a checkpoint; without it, the cache")
    info.add_argument("--json", dest="as_json", action="store_true")
    info.add_argument("--clear-cache", action="store_true", help="empty the cache")
    return parser


def _box(text: str) -> tuple[int, ...]:
    try:
        left, top, right, bottom = (round(float(edge)) for edge in text.split(","))
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text} is not four numbers, such as 10,20,300,400") from None
    return left, top, right, bottom
