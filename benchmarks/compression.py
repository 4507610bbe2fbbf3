"""The mAP of faiss's quantisers on the descriptors of a finished run, fitted on the same images and scored alike.

    python benchmarks/compression.py runs/floats --bytes 16 32

Each figure is the mean and standard deviation over three seeds of the k-means.
"""

import argparse
from pathlib import Path

import faiss
import numpy as np
import pytorch_lightning as pl
import torch
import yaml
from measuring import show

from lookalike.data.truth import Task
from lookalike.evaluation.measures import Outcome, summarise
from lookalike.evaluation.scoring import judgements
from lookalike.experiment.build import build_data
from lookalike.methods.base import RetrievalModel
from lookalike.search import Placement


def recipes(size: int, num_bytes: int) -> list[str]:
    """For faiss's index factory. `np` spares a slow step of training that changes no distance."""
    nibbles, octets = f"PQ{2 * num_bytes}x4np", f"PQ{num_bytes}x8np"
    few, many = (f"PCAR{min(dims * num_bytes, size)}" for dims in (4, 8))
    return [f"{few},L2norm,{nibbles}", f"{few},{nibbles}", f"{many},{nibbles}", f"{few},{octets}", f"{many},{octets}"]


def score(index: faiss.Index, descriptors: np.ndarray, task: Task) -> dict[str, float]:
    index.add(descriptors[task.gallery])
    rankings = task.gallery[index.search(descriptors[task.queries], len(task.gallery))[1]]
    outcomes = []
    for ranking, (positives, ignored) in zip(rankings, judgements(task, next(iter(task.truths.values()))), strict=True):
        ranking = ranking[~np.isin(ranking, ignored)]
        ranks = np.flatnonzero(np.isin(ranking, positives))
        outcomes.append(Outcome(Placement(ranks, ranks, np.ones_like(ranks)), len(positives), len(ranking)))
    figures = summarise(iter(outcomes), task.rules, task.seen, ties=False).figures
    return {name: figures[name] for name in ("map", "map_seen", "map_unseen") if figures.get(name) is not None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--bytes", type=int, nargs="+", default=[16, 32])
    options = parser.parse_args()
    data = build_data(yaml.safe_load((options.run / "config.yaml").read_text("utf-8")))
    model = RetrievalModel.load_from_checkpoint(options.run / "model.ckpt", fast_backbone=True)
    descriptors = torch.cat(pl.Trainer(logger=False, enable_progress_bar=False).predict(model, datamodule=data)).numpy()
    dataset, size = data.dataset, descriptors.shape[1]
    fitting = dataset.fit if len(dataset.fit) else dataset.train
    figures = {}
    for recipe in (recipe for num_bytes in options.bytes for recipe in recipes(size, num_bytes)):
        runs = []
        for seed in range(3):
            index = faiss.index_factory(size, recipe)
            clustering = faiss.downcast_index(index.index).pq.cp
            clustering.seed, clustering.min_points_per_centroid = seed, 1  # or it warns for every part
            index.train(descriptors[fitting])
            runs.append(score(index, descriptors, dataset.test))
        columns = {name: [run[name] for run in runs] for name in runs[0]}
        figures[recipe] = {name: f"{np.mean(maps):.3f} ± {np.std(maps, ddof=1):.3f}" for name, maps in columns.items()}
    show(figures, as_json=False)


if __name__ == "__main__":
    main()
