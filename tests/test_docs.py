"""The manual's commands and examples run as written, shrunk to a tiny backbone on the CPU."""

import functools
import inspect
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, ROOT, TINY, crop, finish, metrics, save, start, state, tiny_backbone

import lookalike as library
from lookalike.nn.backbones import create_backbone
from lookalike.nn.functional import pooling

SHRUNK = *TINY, *QUICK, "trainer.max_epochs=1", "trainer.limit_train_batches=2"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_as_typed(lookalike, line, shrunk=SHRUNK):
    program, *arguments = shlex.split(line.removeprefix("LOOKALIKE_PARTS=my_head "), comments=True)
    if program == "lookalike":
        lookalike(*arguments)
    elif program == "torchrun":
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = str(free.getsockname()[1])
        arguments = [ROOT / word if word == "train.py" else word.replace("29500", port) for word in arguments]
        finish(start("-m", "torch.distributed.run", *arguments, *shrunk, cwd="."))
    else:
        script, *overrides = (word.replace("submitit_slurm", "submitit_local") for word in arguments)
        overrides = [word for word in overrides if "gpus_per_node" not in word]
        lookalike(Path(script).stem, *overrides, *(shrunk if script == "train.py" else ()))


def write_files(named_blocks):
    for block in named_blocks:
        (file := Path(block.split()[1])).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block)


def shrunk_backbone(*typed, **configured):
    return create_backbone(**configured) if configured else tiny_backbone()


@pytest.fixture
def with_photos(lookalike, photos, monkeypatch):
    monkeypatch.setattr(library, "create_backbone", functools.wraps(create_backbone)(shrunk_backbone))
    Path("photos").symlink_to(photos)
    save(crop("coffee", 99), Path("query.jpg"))


@pytest.mark.usefixtures("with_photos")
@pytest.mark.parametrize("block", blocks("docs/sweeps.md", "sh"), ids=lambda block: block.split("runs/")[-1].strip())
def test_the_page_on_sweeps(lookalike, block):
    for line in block.splitlines():
        run_as_typed(lookalike, line)
    runs = [status.parent for status in Path("runs").rglob("status.json")]
    assert runs
    assert {state(run) for run in runs} == {"finished"}
    if "runs/ddp" in block:  # two lengths on two processes give exactly two folders, each with its own length
        found = {run.name: (metrics(run)["num_bits"], metrics(run)["provenance"]["processes"]) for run in runs}
        assert found == {"gpu": (64, 1), "num_bits-16": (16, 2), "num_bits-32": (32, 2)}


@pytest.mark.usefixtures("with_photos", "tiny_default_backbone")
def test_the_readme(lookalike, capfd, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)  # tests/server goes on from there
    library.update_index("photos", "photos.index")
    for line in "".join(blocks("README.md", "sh")).splitlines():
        if line.startswith(("python ", "lookalike ")):
            run_as_typed(lookalike, line.replace("--port 8000", "--port 0"))
    for block in blocks("README.md", "python"):
        exec(block, {})
        if "PhotoIndex" in block:
            assert "coffee" in capfd.readouterr().out.splitlines()[0]
        capfd.readouterr()
    for block in (*blocks("docs/photo-index.md", "python"), *blocks("docs/deploy.md", "python")):
        exec(block, {})
    for line in "".join(blocks("docs/identify.md", "sh")).splitlines():
        run_as_typed(lookalike, line)
    exec("".join(blocks("docs/identify.md", "python")), {})


@pytest.mark.usefixtures("with_photos", "without_onnx")
@pytest.mark.parametrize(
    "page",
    ["tutorial", "write-a-method", "write-a-reader", "training", "fine-tuning", "without-labels", "keys", "reranking"],
)
def test_a_page_runs_as_written(lookalike, monkeypatch, page):
    monkeypatch.syspath_prepend(".")
    for block in blocks(f"docs/{page}.md", "python"):
        if block.startswith("# "):
            Path(block.split()[1]).write_text(block)
        else:
            exec(block, {})
    write_files(blocks(f"docs/{page}.md", "yaml"))
    for line in "".join(blocks(f"docs/{page}.md", "sh")).splitlines():
        run_as_typed(lookalike, line)
    assert {state(status.parent) for status in Path("runs").rglob("status.json")} == {"finished"}


@pytest.mark.usefixtures("with_photos")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_each_example_runs_to_a_figure(monkeypatch, example):
    monkeypatch.setattr(sys, "argv", [example, "photos"])
    figures = runpy.run_path(str(example), run_name="__main__")["trainer"].callback_metrics
    assert 0 < figures["test/map"] <= 1 < figures["test/num_queries"]


def test_every_public_name_is_explained_and_on_an_api_page():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    for name in library.__all__:
        assert f"::: lookalike.{name}\n" in pages
        explained = vars(getattr(library, name)).get("__doc__") or inspect.getdoc(getattr(library, name))
        assert explained
        assert not explained.startswith(f"{name}("), name  # what a dataclass says for want of a docstring


@pytest.mark.usefixtures("with_photos")
def test_the_page_on_contributing(lookalike, monkeypatch):
    write_files([*blocks("docs/contributing.md", "python"), *blocks("docs/contributing.md", "yaml")])
    added = runpy.run_path(str(Path("src/lookalike/nn/functional/pooling.py").resolve()), vars(pooling))["top_pool"]
    monkeypatch.setattr(pooling, "top_pool", added, raising=False)
    monkeypatch.syspath_prepend(".")
    (line,) = blocks("docs/contributing.md", "sh")
    shrunk = "backbone.weights=random", "--config-dir=conf"
    run_as_typed(lookalike, line, shrunk)
    assert metrics("runs/new")["provenance"]["config"]["model"]["pooling"] == "top"

    monkeypatch.setattr(inspect, "getsource", lambda function: "another formula")
    run_as_typed(lookalike, line.replace("runs/new", "runs/edited"), shrunk)
    assert metrics("runs/edited")["images_encoded"] == 48


def test_each_backbone_that_the_manual_names_exists():
    """The pages run on a tiny one in their place."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    names = {name for page in pages for name in re.findall(r'create_backbone\("([^"]+)"', page.read_text())}
    assert "dinov2_small" in names
    for name in names:
        assert create_backbone(name, "random").probe().maps


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_from_a_wheel_every_command_finds_its_files_in_a_folder_with_a_space(photos, tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "an empty folder"
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source], check=True
    )
    wanted = {file.relative_to(source / "src") for file in (source / "src/lookalike").rglob("*.*")}
    wanted |= {"lookalike" / file.relative_to(source) for file in (source / "conf").rglob("*.*")}
    assert [file for file in wanted if not (site / file).exists()] == []

    work.mkdir()
    commands = [
        ["train", "-m", "model=sum", *TINY, "output_dir=a"],
        ["eval", "checkpoint=a/run/model.ckpt"],
        ["report", "a"],
        ["index", str(photos), "b", "--checkpoint", "a/run/model.ckpt"],
        ["search", "b", str(photos / "coffee/00.jpg"), "--html", "hits.html"],
    ]
    script = (
        "import lookalike.conf, lookalike.cli.main as cli\n"
        f"assert all(module.__file__.startswith({str(site)!r}) for module in (cli, lookalike.conf))\n"
        f"assert not any(map(cli.dispatch, {commands!r}))"
    )
    assert "demonstration, not a benchmark" in finish(start("-c", script, cwd=work, PYTHONPATH=site))
