"""How many planted wrong labels `lookalike audit` puts first, beside cleanlab on the same vectors.

    pip install cleanlab
    python benchmarks/audit.py shop.index --json

One label in twenty is changed, in a copy of the index: to any other, or to a sibling, which is the most similar other.
Each figure is the share of them among as many first lines, over three seeds.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from measuring import show
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from lookalike.index import edits
from lookalike.index.additions import as_edits
from lookalike.index.identify.labels import Labels
from lookalike.index.identify.space import unit
from lookalike.index.search import Searcher
from lookalike.index.storage.folder import IndexStore
from lookalike.inspection.audit import audit

SHARE_PLANTED, SEEDS = 0.05, (0, 1, 2)
CLASSIFIERS = {
    "cleanlab_logistic": LogisticRegression(C=100),
    "cleanlab_neighbours": KNeighborsClassifier(10, weights="distance"),
}


def found_first(index: Path, to_siblings: bool, seed: int) -> dict[str, float]:
    snapshot, random = IndexStore(index).read_finished(), np.random.default_rng(seed)
    items = [item for item in snapshot.each(snapshot.present()) if item.labels]
    vectors = Labels(snapshot).vectors(np.array([item.number for item in items]))
    names, labels = np.unique([item.labels[0] for item in items], return_inverse=True)
    means = unit(np.array([vectors[labels == label].mean(axis=0) for label in range(len(names))]))
    siblings = (means @ means.T - 2 * np.eye(len(names))).argmax(axis=1)
    planted = random.permutation(len(items))[: round(SHARE_PLANTED * len(items))]
    others = (labels[planted] + random.integers(1, len(names), len(planted))) % len(names)
    labels[planted] = siblings[labels[planted]] if to_siblings else others
    with tempfile.TemporaryDirectory() as scratch:
        store = IndexStore(shutil.copytree(index, Path(scratch, "index")))
        store.commit(replace(store.read_finished().header, calibration=None))  # it knows the true labels
        edits.edit(store, changes=[(items[at].id, as_edits(str(names[labels[at]]), None)) for at in planted])
        orders = {"audit": list(dict.fromkeys(finding.item.id for finding in audit(Searcher(store.read_finished()))))}
    for name, classifier in CLASSIFIERS.items():
        folds = KFold(5, shuffle=True, random_state=seed)
        chances = cross_val_predict(classifier, vectors, labels, cv=folds, method="predict_proba")
        quality = get_label_quality_scores(labels, chances, method="normalized_margin")
        orders[name] = [items[at].id for at in quality.argsort()]
    return {name: np.mean([items[at].id in order[: len(planted)] for at in planted]) for name, order in orders.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--json", action="store_true")
    options, figures = parser.parse_args(), {}
    for kind in ("random", "siblings"):
        runs = [found_first(options.index, kind == "siblings", seed) for seed in SEEDS]
        figures[kind] = {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}
    show(figures, options.json)


if __name__ == "__main__":
    main()
