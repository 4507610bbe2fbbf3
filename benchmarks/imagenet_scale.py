"""Lists and scores a made-up set with ImageNet's layout and size: empty files, and random 64-bit codes.

python benchmarks/imagenet_scale.py --json
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from measuring import show

from lookalike.data.listing import list_images
from lookalike.data.readers.imagenet import ImageNet
from lookalike.evaluation.signature_scores import SignatureScores
from lookalike.search import Codes, Rule

NUM_CLASSES, NUM_BITS, CHUNK = 1000, 64, 4096


def write_layout(folder: Path) -> None:
    """The files of a class are links to one, which is far quicker to make and to delete."""
    for label in range(NUM_CLASSES):
        wnid, empty = f"n{label:08}", folder / f".{label}"
        empty.touch()
        names = {
            "train": [f"{wnid}_{n}" for n in range(label, ImageNet.num_training, NUM_CLASSES)],
            "val": [f"ILSVRC2012_val_{n + 1:08}" for n in range(label, ImageNet.num_validation, NUM_CLASSES)],
        }
        for part, stems in names.items():
            (folder / part / wnid).mkdir(parents=True)
            for stem in stems:
                os.link(empty, f"{folder}/{part}/{wnid}/{stem}.JPEG")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    options, figures = parser.parse_args(), {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        figures[f"{name}_seconds"] = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LOOKALIKE_CACHE"] = f"{scratch}/.cache"
        write_layout(Path(scratch))
        for name in ("first_listing", "second_listing"):
            with timed(name):
                list_images(Path(scratch), remember=True)
        with timed("listing_and_splitting"):
            dataset = ImageNet(path=scratch, val_fraction=0.002).dataset

    random = np.random.default_rng(0)
    centres = random.normal(size=(NUM_CLASSES, NUM_BITS))
    metric = SignatureScores(dataset.test, Rule())
    for ids in np.array_split(np.arange(len(dataset.records)), len(dataset.records) // CHUNK):
        margins = centres[dataset.records.labels[ids]] + random.normal(size=(len(ids), NUM_BITS))
        metric.update(ids, Codes.from_margins(margins))
    with timed("scoring"):
        scores = metric.compute().summary.figures
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    sizes = {name: scores[name] for name in ("num_queries", "gallery_size", "map")}
    show(figures | sizes | {"peak_gb": peak / 1e9}, options.json)


if __name__ == "__main__":
    main()
