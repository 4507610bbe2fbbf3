"""Pretrained backbones on parts of real benchmarks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import metrics, read_csv

from lookalike import PhotoIndex
from lookalike.search import Descriptors, Gallery


def test_the_default_index_finds_ukbenchs_groups_in_any_orientation(lookalike, real_data):
    Path("photos").mkdir()
    for photo in sorted((real_data / "ukbench/full").iterdir())[:100]:
        Path("photos", photo.name).symlink_to(photo)
    lookalike("index", "photos", "index")
    lookalike("export", "index", "vectors.npy")
    (scored,) = lookalike("score", "vectors.npy", "data=ukbench", "data.allow_partial=true", "--json").json_lines()
    assert scored["ns_score"] >= 3.85
    vectors = Descriptors(np.load("vectors.npy"))
    assert Gallery(vectors).search(vectors, 1).positions.ravel().tolist() == list(range(100))

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open("photos/ukbench00042.jpg").transpose(Image.Transpose.ROTATE_90).save("turned.jpg", exif=exif)
    assert PhotoIndex("index").search("turned.jpg")[0].name == "ukbench00042.jpg"


@pytest.mark.usefixtures("real_data", "without_onnx")
def test_the_demo_learns_and_its_summary_fits_a_terminal(lookalike):
    outcome = lookalike("demo")
    assert "demonstration, not a benchmark" in outcome.out
    assert outcome.out.endswith(" serve runs/demo/demo.index\n")
    assert max(map(len, outcome.out.splitlines()[:-1])) <= 100
    assert "changes nothing" not in outcome.err + str(metrics("runs/demo/hdsh")["notes"])
    assert len(PhotoIndex("runs/demo/demo.index")) == 280
    assert [row["method"] for row in read_csv("runs/demo/report.csv")] == ["hdsh_tuned", "spoc"]
    tuned, spoc = (metrics(f"runs/demo/{model}") for model in ("hdsh", "spoc"))
    assert tuned["curves"][-1]["train/loss"] < 0.8 * tuned["curves"][0]["train/loss"]
    assert tuned["val_map"] > tuned["untrained_val_map"] + 0.05
    assert tuned["map"] > spoc["map"] > 3 * spoc["chance"]


def test_fine_tuning_under_the_default_keys_beats_the_frozen_backbone(lookalike, real_data):
    """On the first 30 groceries, of which 10 are not trained on. Only the images are smaller than by default."""
    rows = read_csv(real_data / "grocery/open-set.csv")
    classes = sorted({row["label"] for row in rows})[:30]
    rows = [row for row in rows if row["label"] in classes]
    lines = [f"{real_data}/grocery/{row['path']},{row['label']},{row['split']}" for row in rows]
    Path("part.csv").write_text("\n".join(["path,label,split", *lines]))
    keys = "model=hdsh", "model.bytes=16", "backbone.image_size=112", "data=manifest", "data.path=part.csv"
    lookalike("train", "-m", *keys, "model.trainable_stages=0,2", "output_dir=runs")
    frozen, tuned = (metrics(f"runs/trainable_stages-{stages}") for stages in (0, 2))
    assert tuned["map_seen"] > frozen["map_seen"] + 0.05
    assert tuned["map_unseen"] > frozen["map_unseen"] + 0.03
