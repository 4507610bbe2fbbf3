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
def test_the_demo_scores_each_method_well_above_chance(lookalike):
    said = lookalike("demo").out
    assert "demonstration, not a benchmark" in said
    assert said.endswith(" serve runs/demo/demo.index\n")
    assert len(PhotoIndex("runs/demo/demo.index")) == 280
    models = ["hdsh", "hdsh_bytes", "spoc"]
    assert [row["method"] for row in read_csv("runs/demo/report.csv")] == models
    for model in models:
        assert metrics(f"runs/demo/model-{model}")["map"] > 5 * metrics(f"runs/demo/model-{model}")["chance"]
    assert len({metrics(f"runs/demo/model-{model}")["val_map"] for model in models} - {1.0}) == 3  # no tie
