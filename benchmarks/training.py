"""What could hold several GPUs back: the training loop and its feeding, the cache's writes, and scoring.

    python benchmarks/training.py --json

Fine-tuning runs on a GPU if there is one. The cache and the scoring are measured in two processes of one thread each,
which need two free cores. Nothing is downloaded.
"""

import argparse
import copy
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import feeding
import numpy as np
import torch
import torch.distributed as distributed
from measuring import show
from PIL import Image
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lookalike import HDSH, Manifest, create_backbone
from lookalike.cache.features import FeatureCache
from lookalike.cache.rows import finish_writing
from lookalike.data.records import Records
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.evaluation.callback import SignatureScores
from lookalike.experiment.trainer import make_trainer, quieten_lightning
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource
from lookalike.nn.encoder import Extractor, fastest_dtype
from lookalike.nn.readouts import LastLayers
from lookalike.search import Descriptors

TARGETS = {"fine_tuning": 0.9, "cache_writes": 10_000, "cache_economy": 0.7, "scoring_two_ranks": 1.6}
TARGETS |= {"feeding": 8, "last_blocks": 2.2, "device_share": 0.85}
NUM_CLASSES, EPOCHS = 10, 4
CACHED_IMAGES, CACHE_BATCH = 12_800, 128  # for each process
QUERIES, GALLERY, DIM = 5000, 128_000, 128


class PlainLoop(Callback):
    """After each of our epochs, trains a copy of the network for one by hand, so that both meet the same load."""

    def __init__(self, network: nn.Module) -> None:
        self.network = nn.Sequential(copy.deepcopy(network), nn.Linear(network.num_features, NUM_CLASSES))
        self.seconds: dict[str, list[float]] = {"ours": [], "plain": []}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.loader, self.device = trainer.datamodule.train_dataloader(), pl_module.device
        self.network.to(self.device).train().requires_grad_(True)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), lr=1e-4)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = feeding.now(self.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.seconds["ours"].append((started := feeding.now(self.device)) - self.started)
        dtype = fastest_dtype(self.device)
        for batch in (batch.to(self.device) for batch in self.loader):
            images, labels = batch.pixels(), batch.labels
            with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                pixels = (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)
                loss = nn.functional.cross_entropy(self.network(pixels), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        self.seconds["plain"].append(feeding.now(self.device) - started)


def fine_tuning(folder: Path, large: bool) -> dict[str, Any]:
    """ResNet-18 learns in whole, from augmented JPEG files. The first epoch warms up."""
    size, batch_size, steps = (224, 128, 30) if large else (64, 32, 10)
    random = np.random.default_rng(0)
    for number in range(batch_size * steps):
        (path := folder / str(number % NUM_CLASSES) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8)).resize((size * 3 // 2,) * 2).save(path)
    (folder / "photos.csv").write_text(
        "\n".join(["path,label,split", *(f"{path},{path.parent.name},train" for path in folder.glob("*/*.jpg"))])
    )
    backbone = create_backbone("resnet18", "random", size)
    loop, data = PlainLoop(backbone.network), Manifest(folder / "photos.csv", batch_size=batch_size, val_fraction=0)
    accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    settings = {"accelerator": accelerator, "devices": 1, "max_epochs": EPOCHS, "enable_progress_bar": False}
    data.num_workers = None if large else 0
    model = HDSH(backbone=backbone, trainable_stages="all", blend=1, frozen_batch_norm=False, fast_backbone=True)
    make_trainer(settings, [loop]).fit(model, datamodule=data)
    speeds = {who: (EPOCHS - 1) * batch_size * steps / sum(seconds[1:]) for who, seconds in loop.seconds.items()}
    about = {"device": str(loop.device), "precision": str(fastest_dtype(loop.device)), "image_size": size}
    return about | {f"{who}_images_per_second": speed for who, speed in speeds.items()}


class FreeFeatures(Extractor):
    """Gives every batch the features of the first."""

    outputs: list[Tensor] | None = None

    def read(self, images: Tensor, readouts: Any) -> list[Tensor]:
        self.outputs = self.outputs or super().read(images, readouts)
        return self.outputs


def write_to_cache(folder: Path) -> dict[str, float]:
    """A first pass, as a run makes it: each file is digested and looked up in vain, and six readouts are stored."""
    folder.mkdir()
    sources = [ImageSource(folder / str(number)) for number in range(CACHED_IMAGES)]
    for source in sources:
        source.content.write_bytes(os.urandom(64))
    digests = [file_digest(source.content) for source in sources]
    torch.manual_seed(0)
    extractor = FreeFeatures(create_backbone("resnet18", "random", 32), LastLayers())
    cache, images = FeatureCache(extractor, torch.device("cpu")), torch.rand(CACHE_BATCH, 3, 32, 32)
    cache.plan(sources[:1], 2 * CACHED_IMAGES)
    cache.extract(images, sources[:CACHE_BATCH], ["warming up"] * CACHE_BATCH)
    distributed.barrier()
    started, blocks = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_oublock
    batches = [slice(start, start + CACHE_BATCH) for start in range(0, CACHED_IMAGES, CACHE_BATCH)]
    for batch in batches:
        cache.known.get(sources[batch])
        cache.extract(images, sources[batch], digests[batch])
    finish_writing()
    distributed.barrier()
    seconds, blocks = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_oublock - blocks
    if not all(np.array_equal(cache.known.get(sources[batch]), extractor.outputs[0]) for batch in batches):
        raise SystemExit("Wrong answer: the cache does not give back what was stored.")
    stored = len(batches) * sum(output.nbytes for output in extractor.outputs)
    return {"seconds": seconds, "feature_bytes": stored, "written_bytes": 512 * blocks}


def score(rank: int, ranks: int, num_queries: int) -> tuple[float, float]:
    """The seconds from each process's own signatures to the figures, and the mAP."""
    random, ids = np.random.default_rng(0), np.arange(num_queries + GALLERY)
    labels = random.integers(100, size=len(ids))
    vectors = (random.normal(size=(100, DIM))[labels] + 2 * random.normal(size=(len(ids), DIM))).astype(np.float32)
    records = Records(Path(), ids.astype(np.bytes_), labels, list(map(str, range(100))))
    metric = SignatureScores(RetrievalSet("", records, query=ids[:num_queries], gallery=ids[num_queries:]).test, None)
    metric.update(ids[rank::ranks], Descriptors(vectors[rank::ranks]))
    if ranks > 1:
        distributed.barrier()
    started = time.perf_counter()
    mean_ap = metric.compute().summary.metrics["map"]
    return time.perf_counter() - started, mean_ap


def one_of_two(rank: int, scratch: Path) -> dict[str, Any]:
    score(0, 1, 10)  # compiles the kernels
    alone = score(0, 1, QUERIES) if rank == 0 else None
    distributed.init_process_group("gloo", (scratch / "meeting").as_uri(), rank=rank, world_size=2)
    figures = {"alone": alone, "together": score(rank, 2, QUERIES), **write_to_cache(scratch / f"files {rank}")}
    distributed.destroy_process_group()
    return figures


def measure(large: bool) -> dict[str, Any]:
    quieten_lightning()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LOOKALIKE_CACHE"] = f"{scratch}/cache of the photos"
        tuning = fine_tuning(Path(scratch, "photos"), large)
        fed, fed_details = feeding.measure(Path(scratch), large)
        os.environ |= {"LOOKALIKE_CACHE": f"{scratch}/cache", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
            first, second = processes.map(one_of_two, range(2), [Path(scratch)] * 2)
        on_disk = sum(512 * file.stat().st_blocks for file in Path(scratch, "cache").rglob("*"))
    (alone, expected), (together, found) = first["alone"], first["together"]
    if found != expected:
        raise SystemExit("Wrong answer: two ranks give another mAP than one.")
    written = max(on_disk, first["written_bytes"] + second["written_bytes"])  # not every system counts the latter
    return {
        "fine_tuning": tuning["ours_images_per_second"] / tuning["plain_images_per_second"],
        "cache_writes": 2 * CACHED_IMAGES / first["seconds"],
        "cache_economy": 2 * first["feature_bytes"] / written,
        "scoring_two_ranks": alone / together,
        **fed,
        "at_least": TARGETS,
        "details": tuning
        | fed_details
        | {"cache_mb": written / 1e6, "scoring_seconds": {"one": alone, "two": together}},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    show(measure(large=torch.cuda.is_available()), as_json)


if __name__ == "__main__":
    main()
