"""Runs `lookalike train model=hdsh` for one epoch on a made-up set, and measures its time and memory.

    python benchmarks/imagenet_scale.py --json                  # ImageNet's layout: 1,281,167 images, 1,000 classes
    python benchmarks/imagenet_scale.py --json --share 0.1
    python benchmarks/imagenet_scale.py --json --classes 12000  # a manifest: two images a class, 12 superclasses

The cache is filled beforehand with made-up features of ResNet-18's size, so nothing is decoded or encoded.
At full size they take 4 GB of the temporary folder.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from measuring import show
from PIL import Image

from lookalike.cache.features import FeatureCache
from lookalike.cache.folder import file_metadata, file_state
from lookalike.cache.rows import image_key
from lookalike.data.datasets.imagenet import ImageNet
from lookalike.images.decode import ImageSource
from lookalike.nn.backbones import create_backbone
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers

BACKBONE, IMAGE_SIZE, CHUNK = "resnet18", 32, 4096


def imagenet_files(share: float, num_queries: int) -> dict[str, int]:
    """Each file's name and class."""
    training = {
        f"train/n{n % 1000:08}/n{n % 1000:08}_{n}.JPEG": n % 1000 for n in range(round(share * ImageNet.num_training))
    }
    return training | {f"val/n{n % 1000:08}/ILSVRC2012_val_{n + 1:08}.JPEG": n % 1000 for n in range(num_queries)}


def write_manifest(path: Path, num_classes: int, num_queries: int) -> dict[str, int]:
    """The last classes, whose numbers are the highest, also have a query and a gallery image."""
    rows = [(f"train/{label}_{n}.jpg", label, "train") for label in range(num_classes) for n in range(2)]
    tested = range(num_classes)[-num_queries:]
    rows += [(f"{split}/{label}.jpg", label, split) for label in tested for split in ("query", "gallery")]
    lines = [f"{name},{label:06},group {label % 12},{split}" for name, label, split in rows]
    path.write_text("\n".join(["path,label,parent,split", *lines]))
    return {name: label for name, label, _ in rows}


def write_files(root: Path, files: Mapping[str, int]) -> None:
    """The files of a folder are links to a few, which is far quicker to make and to delete."""
    for folder in {name.rpartition("/")[0] for name in files}:
        (root / folder).mkdir(parents=True)
    for number, name in enumerate(files):
        if number % 10_000 == 0:
            Image.new("RGB", (8, 8)).save(original := root / f".{number}", "JPEG")
        os.link(original, f"{root}/{name}")


def fill_cache(root: Path, files: Mapping[str, int], weights: Path, as_viewed: bool, noise: float) -> None:
    """Each file gets a digest of its own, and its class's centre with some noise."""
    torch.save(create_backbone(BACKBONE, "random").network.state_dict(), weights)
    extractor = Extractor(create_backbone(BACKBONE, str(weights), IMAGE_SIZE), LastLayers())
    extractor.precision = torch.float32
    cached, names, labels = FeatureCache(extractor, torch.device("cpu")).known, list(files), list(files.values())
    random, source = np.random.default_rng(0), ImageSource(root, as_viewed)
    centres = random.standard_normal((max(labels) + 1, *cached.shape), np.float32)
    for start in range(0, len(names), CHUNK):
        rows = centres[labels[start : start + CHUNK]]
        rows += noise * random.standard_normal(rows.shape, np.float32)
        digests = [random.bytes(32).hex() for _ in rows]
        states = [file_state(root / name) for name in names[start : start + CHUNK]]
        file_metadata("digest").put(states, [digest.encode() for digest in digests])
        cached.store.put([image_key(source, digest) for digest in digests], [row.tobytes() for row in rows])


def train(folder: Path, overrides: list[str], num_images: int) -> dict[str, float]:
    command = [sys.executable, "-m", "lookalike", "train", "model=hdsh", f"output_dir={folder}", *overrides]
    started = time.perf_counter()
    process = os.posix_spawn(sys.executable, command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    _, status, usage = os.wait4(process, 0)
    if status or (metrics := json.loads((folder / "metrics.json").read_text()))["images_encoded"]:
        raise SystemExit("The run failed, or did not find its features in the cache.")
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "images": num_images,
        **{name: metrics[name] for name in ("num_queries", "gallery_size", "bytes_per_image", "map", "chance")},
        "seconds": time.perf_counter() - started,
        "cpu_seconds": cpu,
        "peak_gb": peak / 1e9,
        "cpu_ms_per_image": 1000 * cpu / num_images,
        "peak_kb_per_image": peak / 1000 / num_images,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--share", type=float, default=1.0, help="of ImageNet's training images")
    parser.add_argument("--classes", type=int)
    parser.add_argument("--queries", type=int, default=5000, help="default: %(default)s; ImageNet has 50000")
    parser.add_argument("--noise", type=float, default=2.5, help="around class centres of size 1; default: %(default)s")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LOOKALIKE_CACHE"] = scratch
        (root := Path(scratch, "photos")).mkdir()
        if options.classes:
            files = write_manifest(root / "photos.csv", options.classes, options.queries)
            data = ["data=manifest", f"data.path={root}/photos.csv"]
        else:
            files = imagenet_files(options.share, options.queries)
            data = ["data=imagenet", f"data.path={root}", "data.allow_partial=true"]
        write_files(root, files)
        fill_cache(root, files, weights := Path(scratch, "weights.pt"), bool(options.classes), options.noise)
        backbone = [f"backbone.name={BACKBONE}", f"backbone.weights={weights}", f"backbone.image_size={IMAGE_SIZE}"]
        run = ["trainer.max_epochs=1", "trainer.precision=32", "data.batch_size=512", *options.overrides]
        show(train(Path(scratch, "run"), [*data, *backbone, *run], len(files)), options.json)


if __name__ == "__main__":
    main()
