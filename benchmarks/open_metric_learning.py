"""Trains the triplet loss in Lookalike and in open-metric-learning, on one core, and compares accuracy and time.

    python benchmarks/open_metric_learning.py grocery/open-set.csv

The manifest has `train` and `test` rows. Both start from the same ResNet-18, train its last stage with frozen batch
norm and without augmentation, and take all triplets of batches of 8 classes by 4 images. A time runs from the files to
Recall@1, and starts with an empty cache. It needs `pip install open-metric-learning`.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytorch_lightning as pl
import torch
from measuring import show
from oml.datasets import ImageLabeledDataset, ImageQueryGalleryLabeledDataset
from oml.inference import inference
from oml.losses import TripletLossWithMiner
from oml.metrics import calc_retrieval_metrics_rr
from oml.miners import AllTripletsMiner
from oml.models import ResnetExtractor
from oml.retrieval import RetrievalResults
from oml.samplers import BalanceSampler
from oml.transforms.images.torchvision import get_normalisation_resize_torch
from pytorch_metric_learning.losses import TripletMarginLoss
from pytorch_metric_learning.reducers import MeanReducer
from torch.utils.data import DataLoader

from lookalike import Manifest, MetricLearning, RetrievalEvaluation, RetrievalScores, create_backbone

MARGIN, RATE, CLASSES, EACH = 0.2, 1e-4, 8, 4


def theirs(manifest: Path, size: int, epochs: int) -> list[float]:
    """Returns Recall@1, mAP and seconds."""
    started, table = time.process_time(), pd.read_csv(manifest)
    table = table.assign(label=table["label"].factorize()[0], is_query=True, is_gallery=True)
    reading = {"dataset_root": manifest.parent, "transform": get_normalisation_resize_torch(size)}
    train = ImageLabeledDataset(table[table["split"] == "train"].reset_index(), **reading)
    test = ImageQueryGalleryLabeledDataset(table[table["split"] == "test"].reset_index(), **reading)
    model = ResnetExtractor(None, "resnet18", gem_p=None, remove_fc=True, normalise_features=True)
    model.model.load_state_dict(create_backbone("resnet18").export_weights())
    model.eval().requires_grad_(False)
    optimizer = torch.optim.Adam(model.model.layer4.requires_grad_(True).parameters(), RATE)
    criterion = TripletLossWithMiner(MARGIN, AllTripletsMiner())
    loader = DataLoader(train, batch_sampler=BalanceSampler(train.get_labels(), CLASSES, EACH))
    # Its sampler's epoch shows each class once, so the steps are counted, to equal so many passes over the images.
    steps = epochs * (len(train) // (CLASSES * EACH))
    for _, batch in zip(range(steps), (batch for _ in range(steps) for batch in loader), strict=False):
        optimizer.zero_grad()
        criterion(model(batch["input_tensors"]), batch["labels"]).backward()
        optimizer.step()
    embeddings = inference(model, test, batch_size=32)
    found = RetrievalResults.from_embeddings(embeddings, test, n_items=5)
    recall = float(calc_retrieval_metrics_rr(found, cmc_top_k=(1,), precision_top_k=(), map_top_k=())["cmc"][1])
    seconds = time.process_time() - started
    return [recall, float(RetrievalScores()(embeddings, torch.as_tensor(test.get_labels()))["map"]), seconds]


def ours(manifest: Path, size: int, epochs: int, refit_head: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as os.environ["LOOKALIKE_CACHE"]:
        started = time.process_time()
        model = MetricLearning(
            create_backbone("resnet18", image_size=size),
            loss=TripletMarginLoss(MARGIN, reducer=MeanReducer()),
            dim=512,
            trainable_stages=1,
            blend=1,
            refit_head=refit_head,
            backbone_learning_rate=RATE,
            weight_decay=0,
            scheduler=None,
        )
        data = Manifest(manifest, batch_size=CLASSES * EACH, samples_per_class=EACH, val_fraction=0, num_workers=0)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = pl.Trainer(max_epochs=epochs, accelerator="cpu", callbacks=[RetrievalEvaluation()], **quiet)
        trainer.fit(model, datamodule=data)
        (figures,) = trainer.test(model, datamodule=data, verbose=False)
        return [figures["test/hit_at_1"], figures["test/map"], time.process_time() - started]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    pl.seed_everything(0)
    setting = options.manifest, options.size, options.epochs
    rows = {
        "open-metric-learning": theirs(*setting),
        "Lookalike, with a trained linear head": ours(*setting, refit_head=False),
        "Lookalike, with its default fitted head": ours(*setting, refit_head=True),
    }
    figures = {name: dict(zip(("Recall@1", "mAP", "seconds"), row, strict=True)) for name, row in rows.items()}
    show(figures, as_json=False)


if __name__ == "__main__":
    main()
