"""What the tests share: small photo sets, a tiny backbone, and running commands as a user does."""

import atexit
import csv
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import skimage.data
import torch
from PIL import Image

from lookalike import RetrievalEvaluation, create_backbone
from lookalike.cli.main import dispatch
from lookalike.guard import exit_after
from lookalike.images.preprocess import stacked

ROOT = Path(__file__).parents[1]
CLASSES = ("astronaut", "chelsea", "coffee", "rocket")
TINY = ("backbone.name=test_resnet", "backbone.weights=random", "backbone.image_size=64")
QUICK = ("trainer.max_epochs=2", "trainer.precision=32", "trainer.accelerator=cpu")


@functools.cache
def photograph(name):
    return Image.fromarray(getattr(skimage.data, name)())


def crop(name, seed, size=(96, 80)):
    photo, random = photograph(name), np.random.default_rng(seed)
    side = min(photo.size) * random.uniform(0.3, 0.8)
    left, top = (random.uniform(0, length - side) for length in photo.size)
    return photo.resize(size, box=(left, top, left + side, top + side))


def save(picture, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
    return path


def write_photos(folder, count, classes=CLASSES, first=0):
    for name in classes:
        for number in range(first, first + count):
            save(crop(name, number), folder / name / f"{number:02}.jpg", quality=92)
    return folder


def names_in(photos):
    return sorted(path.relative_to(photos).as_posix() for path in photos.glob("*/*.jpg"))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n\n" for row in rows))
    return path


def folder_data(path):
    return "data=folder", f"data.path={path}"


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def state(folder):
    return json.loads(Path(folder, "status.json").read_text())["state"]


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Commands:
    """Runs `lookalike ...` in this process, which saves importing torch for each command."""

    def __init__(self, capture):
        self.capture = capture

    def attempt(self, *arguments):
        self.capture.readouterr()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            exit_after(lambda: dispatch(list(map(str, arguments))))
        except SystemExit as end:
            return Outcome(end.code, *self.capture.readouterr())
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def __call__(self, *arguments):
        outcome = self.attempt(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def refuses(self, *arguments):
        """The message of a command that must fail in a line or two."""
        outcome = self.attempt(*arguments)
        assert outcome.status == 1
        assert "Traceback" not in outcome.err
        assert "Error executing job" not in outcome.err
        assert len(outcome.err.splitlines()) <= 2, outcome.err
        return outcome.err

    def train(self, output_dir, *overrides):
        self("train", *TINY, *QUICK, *overrides, f"output_dir={output_dir}")
        return metrics(output_dir)


@functools.cache
def warm_python():
    folder = tempfile.TemporaryDirectory()
    command = [sys.executable, ROOT / "tests/warm_python.py", "serve", folder.name]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    atexit.register(folder.cleanup)
    atexit.register(server.kill)
    return server.stdout.readline().strip()


def start(*arguments, cwd, **environment):
    """A real process, in a group of its own. Given options for Python itself, it starts cold."""
    python = sys.executable if arguments[0] in ("-c", "-X") else warm_python()
    return subprocess.Popen(
        [python, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=600)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        raise
    assert process.returncode == status, output
    return output


def naive_ap(ranking, positives, ignored=(), trapezoid=False):
    """Average precision, one rank at a time, sharing no code with the product."""
    total, hits = 0.0, 0
    for rank, name in enumerate(name for name in ranking if name not in ignored):
        if name in positives:
            before = hits / rank if rank else 1.0
            hits += 1
            total += (before + hits / (rank + 1)) / 2 if trapezoid else hits / (rank + 1)
    return total / len(positives)


def tiny_backbone(**options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return create_backbone("test_resnet", "random", 64, **options)


def plain_trainer(*callbacks, **settings):
    """Lightning's defaults, but quiet and short."""
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "accelerator": "cpu"}
    saves = any(isinstance(callback, pl.callbacks.ModelCheckpoint) for callback in callbacks)
    defaults = {"max_epochs": 2, "enable_checkpointing": saves, **quiet}
    return pl.Trainer(callbacks=[RetrievalEvaluation(), *callbacks], **defaults | settings)


def to_tensor(pictures):
    return torch.from_numpy(stacked(pictures))
