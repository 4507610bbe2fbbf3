"""How fast training images reach the device, for JPEG files of 500 pixels, from the second epoch on.

`training.py` prints these figures with its own.
"""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from transformers import Dinov2Config

from lookalike import Manifest, MetricLearning, create_backbone
from lookalike.data.loading import Draws, Inputs
from lookalike.experiment.trainer import make_trainer
from lookalike.images.preprocess import Preprocessing

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


def write_photos(folder: Path, count: int) -> Path:
    """Crops of real photographs, as noise would decode at another speed. Returns their manifest."""
    random, rows = np.random.default_rng(0), ["path,label,split"]
    originals = [Image.fromarray(getattr(skimage.data, name)()) for name in PHOTOS]
    for number in range(count):
        photo, label = originals[number % len(PHOTOS)], number % 8
        left, top = random.uniform(0, 0.2, 2) * photo.size
        (path := folder / str(label) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        photo.resize((500, 375), box=(left, top, left + 0.8 * photo.width, top + 0.8 * photo.height)).save(
            path, quality=90
        )
        rows.append(f"{label}/{path.name},{label},train")
    (folder / "photos.csv").write_text("\n".join(rows))
    return folder / "photos.csv"


def feeding(manifest: Path) -> dict[str, float]:
    """Images a second of one core. The crop and the flip are the device's work in ours, and the core's in theirs."""
    data = Manifest(manifest, val_fraction=0, num_workers=0)
    ours = data.loading.training(
        data.dataset, Inputs(Preprocessing(224), draws=Draws(), caches_pixels=True, augment=True)
    )
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    theirs = DataLoader(ImageFolder(manifest.parent, transforms.Compose(steps)), batch_size=32, shuffle=True)

    def speed(loader: Iterable[Any], size: Callable[[Any], int]) -> float:
        speeds = []
        for _ in range(4):
            started = time.process_time()
            speeds.append(sum(map(size, loader)) / (time.process_time() - started))
        return float(np.median(speeds[1:]))

    return {
        "ours": speed(ours, lambda batch: len(batch.images)),
        "torchvision": speed(theirs, lambda pair: len(pair[0])),
    }


class Epochs(Callback):
    """The seconds of each epoch's steps."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.started = now(pl_module.device)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, step: int
    ) -> None:
        if step + 1 == trainer.num_training_batches:
            self.seconds.append(now(pl_module.device) - self.started)


class Resident(Manifest):
    """Every step gets the first batch, which is on the device already."""

    def train_dataloader(self) -> Any:
        loader = super().train_dataloader()
        return [next(iter(loader)).to(self.trainer.strategy.root_device)] * len(loader)


def now(device: torch.device) -> float:
    """One thread's CPU time is its time on an idle machine, whatever else is running."""
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.process_time() if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter()


def epoch_seconds(data: Manifest, stages: int | str, **options: Any) -> float:
    """Of DINOv2-small's architecture, with random weights."""
    folder = data.location.parent / "dinov2"
    Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    backbone, epochs = create_backbone(str(folder), "random"), Epochs()
    model = MetricLearning(backbone, trainable_stages=stages, blend=1, fast_backbone=True, **options)
    make_trainer({"devices": 1, "max_epochs": 2, "enable_progress_bar": False}, [epochs]).fit(model, datamodule=data)
    return epochs.seconds[-1]


def measure(scratch: Path, large: bool) -> tuple[dict[str, float], dict[str, Any]]:
    """The ratios, and the figures behind them. `large` needs a GPU."""
    speeds = feeding(write_photos(scratch / "feeding", 640))
    manifest = write_photos(scratch / "tuning", 6400 if large else 80)
    loading = {"val_fraction": 0} if large else {"val_fraction": 0, "batch_size": 8, "num_workers": 0}
    seconds = {
        "from_cache": epoch_seconds(Manifest(manifest, **loading), 2),
        "from_pixels": epoch_seconds(Manifest(manifest, **loading), 2, cache=False),
    }
    ratios = {
        "feeding": speeds["ours"] / speeds["torchvision"],
        "last_blocks": seconds["from_pixels"] / seconds["from_cache"],
    }
    if torch.cuda.is_available():
        for name, kind in {"from_files": Manifest, "on_device": Resident}.items():
            seconds[name] = epoch_seconds(kind(manifest, **loading), "all")
        ratios["device_share"] = seconds["on_device"] / seconds["from_files"]
    return ratios, {"fed_a_second": speeds, "epoch_seconds": seconds}
