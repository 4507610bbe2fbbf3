"""The commands around experiments."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from lookalike.data.datasets.publishers import SOURCES
from lookalike.terminal import note, say

AsTyped = Annotated[list[str] | None, Argument(metavar="KEY=VALUE...")]
_FOR_HYDRA = {"ignore_unknown_options": True, "allow_interspersed_args": False}
# The demo's hundred training images are soon learnt by heart, so its stages learn more slowly than by default.
_DEMO_RUNS = {"hdsh": ["model=hdsh_tuned", "model.backbone_learning_rate=4e-5"], "spoc": ["model=spoc"]}

app = typer.Typer()


@app.command(context_settings=_FOR_HYDRA, add_help_option=False)
def train(arguments: AsTyped = None) -> None:
    """Train a model, or a sweep of them."""
    from lookalike.experiment.launch import run

    raise typer.Exit(run("train", arguments or []))


@app.command("eval", context_settings=_FOR_HYDRA, add_help_option=False)
def evaluate(arguments: AsTyped = None) -> None:
    """Score a checkpoint."""
    from lookalike.experiment.launch import run

    raise typer.Exit(run("eval", arguments or []))


@app.command(epilog="Example: lookalike demo runs/demo")
def demo(folder: Annotated[Path, Argument()] = Path("runs/demo")) -> None:
    """Fine-tune HDSH and fit SPoC on bundled photographs."""
    from lookalike.data.datasets.demo import demo_folder
    from lookalike.experiment import launch
    from lookalike.index.update.command import update_index

    for name, keys in _DEMO_RUNS.items():
        note(f"Run: {name}")
        launch.run("train", [*keys, "backbone.image_size=112", f"output_dir={folder / name}"], summarise=False)
    launch.report(folder)
    index = folder / "demo.index"
    note("Indexing the demo's photos with HDSH in 16 bytes.")
    update_index(demo_folder(), index, checkpoint=folder / "hdsh/model.ckpt", force=True)
    program = "lookalike" if shutil.which("lookalike") else sys.argv[0]  # `make demo` activates no environment
    say(f"\nTo search the demo's photos in your browser:\n{shlex.join([program, 'serve', str(index)])}")


@app.command(epilog="Example: lookalike report runs/sweep")
def report(
    folder: Path,
    reference: Annotated[
        str | None, Option(metavar="NAME", help="The row that the others are compared with, in place of the best one.")
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="Names to show: a table with the columns run and name, or YAML.")
    ] = None,
) -> None:
    """Compare the runs below a folder."""
    from lookalike.experiment import launch

    launch.report(folder, reference, names)


@app.command(epilog="Example: lookalike reproduce spoc data runs/spoc backbone=vgg16 seed=0,1,2")
def reproduce(
    paper: Literal["spoc", "hdsh"],
    data: Annotated[Path, Argument(help="Holds a folder for each benchmark, named as its data= config.")],
    output: Annotated[Path, Argument(help="For the runs and the report. The same command goes on from them.")],
    arguments: AsTyped = None,
) -> None:
    """Run a paper's experiments, and judge its claims."""
    from lookalike.experiment.reproduce import command

    raise typer.Exit(command.reproduce(paper, data.expanduser(), output.expanduser(), arguments or []))


@app.command(epilog="Example: lookalike download oxford5k data/oxford5k")
def download(
    name: Annotated[Literal[*SOURCES], Argument()],  # type: ignore[valid-type]
    folder: Annotated[Path | None, Argument(help="The default is data/NAME.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Fetch the same file names from here instead.")] = None,
) -> None:
    """Fetch a benchmark.

    The exit status is 1 while a step is left for you.
    """
    from lookalike.data.datasets import download

    source, folder = SOURCES[name], folder or Path("data", name)
    note(f"The terms of use are at {source.page}")
    if source.files:
        download.download(source, folder, mirror)
    if source.manual_steps:
        say(source.manual_steps.format(folder=folder))
    say(f"Use it with: {source.use.format(name=name, folder=shlex.quote(str(folder)))}")
    raise typer.Exit(int(source.manual_steps is not None))


@app.command(epilog="Example: lookalike splits grocery data/grocery")
def splits(
    name: Literal["caltech101", "grocery", "cub200"],
    folder: Annotated[Path | None, Argument(help="Holds the publisher's download. The default is data/NAME.")] = None,
) -> None:
    """Write the results page's manifests."""
    from lookalike.data.datasets.parts import write_manifests

    for file in write_manifests(name, folder or Path("data", name)):
        say(f"data=manifest data.path={shlex.quote(str(file))}")


@app.command(epilog="Example: lookalike score vectors.npy --names names.txt data=holidays")
def score(
    file: Annotated[Path, Argument(help="Descriptors or codes as .npy, or a Holidays result file.")],
    overrides: Annotated[list[str] | None, Argument(help="data=NAME and its keys, as for eval.")] = None,
    names: Annotated[Path | None, Option(help="One image name for each row. The default is FILE with .txt.")] = None,
    queries: Annotated[Path | None, Option(help="The queries' own signatures, as for cropped queries.")] = None,
    query_names: Annotated[Path | None, Option(help="The default is QUERIES with .txt.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score another tool's work."""
    from lookalike.experiment.score import score

    score(file, overrides or [], names, queries, query_names, as_json)


@app.command(epilog="Example: lookalike match a.jpg b.jpg -o matches.png")
def match(
    first: Path,
    second: Path,
    output: Annotated[Path, Option("-o", "--output")] = Path("matches.png"),
    count: Annotated[int, Option("-n", "--count", help="Matches of each kind.")] = 20,
    backbone: Annotated[str | None, Option(help="A timm or Hugging Face name. The default is DINOv2-small.")] = None,
    weights: Annotated[str, Option(metavar="FILE", help="A local file of the backbone's weights.")] = "pretrained",
) -> None:
    """Draw the closest local features of two photos."""
    from lookalike.experiment.matching import match

    match(first, second, output, count, backbone, weights)
