"""Balanced against plain sampling, with a manifest's classes cut to between 2 and 30 training images.

    python benchmarks/rare_classes.py MANIFEST OUTPUT_DIR backbone=resnet18

Further arguments go to train.py. A rare class is one that is cut to 5 images or fewer.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import show

from lookalike.data.sources.mirror import on_disk
from lookalike.data.sources.source import open_source
from lookalike.experiment.launch import run

FEWEST, MOST, RARE, SEEDS = 2, 30, 5, (0, 1, 2)


def cut_classes(manifest: Path, target: Path) -> dict[str, bool]:
    """Writes the cut manifest. Returns, for each test image, whether its class is rare."""
    listed, training = on_disk(open_source(manifest)), defaultdict(list)
    photos = {str((listed.root / photo.name).resolve()): photo for photo in listed.entries}
    for path, photo in photos.items():
        if "train" in photo.roles:
            training[photo.labels[0]].append(path)
    # The largest classes get the largest allowance, so that they can fill it.
    by_size = sorted(training, key=lambda label: len(training[label]))
    allowance = dict(zip(by_size, np.geomspace(FEWEST, MOST, len(by_size)).round().astype(int), strict=True))
    rows = [(path, label, "train") for label, paths in training.items() for path in paths[: allowance[label]]]
    rows += [
        (path, photo.labels[0], role) for path, photo in photos.items() for role in sorted(photo.roles - {"train"})
    ]
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return {path: allowance.get(label, MOST) <= RARE for path, label, role in rows if role == "query"}


def main(manifest: str, output_dir: str, *overrides: str) -> None:
    folder = Path(output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    is_rare = cut_classes(Path(manifest), folder / "cut.csv")
    data = ["data=manifest", f"data.path={folder / 'cut.csv'}", "data.val_fraction=0", f"output_dir={folder}"]
    if run("train", ["-m", "data.sampling=balanced,plain", f"seed={','.join(map(str, SEEDS))}", *data, *overrides]):
        sys.exit(1)
    figures = {}
    for sampling in ("balanced", "plain"):
        means = defaultdict(list)
        for seed in SEEDS:
            with (folder / f"sampling-{sampling}_seed-{seed}/queries.csv").open(encoding="utf-8") as file:
                rows = [row for row in csv.DictReader(file) if row["ap"]]
            for kind, wanted in {"rare": True, "other": False}.items():
                means[kind].append(np.mean([float(row["ap"]) for row in rows if is_rare[row["query"]] == wanted]))
        figures[sampling] = {kind: f"{np.mean(maps):.3f} ± {np.std(maps, ddof=1):.3f}" for kind, maps in means.items()}
    show(figures, as_json=False)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
