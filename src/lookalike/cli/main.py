"""The `lookalike` command."""

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from lookalike.cli.guard import exit_after
from lookalike.cli.photo_arguments import add_photo_commands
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

    splits = command("research_commands.splits", "write the results page's manifests", "grocery data/grocery")
    splits.add_argument("name", choices=["caltech101", "grocery", "cub200"])
    splits.add_argument("folder", type=Path, nargs="?", help="holds the publisher's download; default: data/NAME")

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

    add_photo_commands(command)
    return parser
