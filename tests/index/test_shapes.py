"""Pictures that keep their shape, at several scales."""

import runpy
import sys

import numpy as np
import pytest
from support import ROOT, crop, folder_data, metrics, save

from lookalike import PhotoIndex, load
from lookalike.images.preprocess import Preprocessing, resized


@pytest.mark.parametrize(
    ("size", "expected"), [((400, 300), (200, 150)), ((30, 60), (100, 200)), ((900, 9), (200, 64))]
)
def test_the_longer_side_gets_the_size(size, expected):
    assert resized(crop("coffee", 0, size), Preprocessing(200, resize="keep")).size == expected


@pytest.mark.usefixtures("in_float32")
def test_a_model_trained_small_is_tested_large_and_indexed(lookalike, own_photos, monkeypatch):
    shapes = [(150, 80), (80, 150), (99, 99)]
    odd = [save(crop("coffee", 50, size), own_photos / f"coffee/{size}.jpg") for size in shapes]
    keep = "backbone.resize=keep", "backbone.scales=[1,0.7]"
    small = lookalike.train("run", "model=gem", *keep, "backbone.image_size=96", *folder_data(own_photos))
    lookalike(
        "eval", "checkpoint=run/model.ckpt", *folder_data(own_photos), "backbone.image_size=128", "output_dir=large"
    )
    assert metrics("large")["map"] != small["map"]

    model = load("run/model.ckpt")
    together = model.encode(odd)
    np.testing.assert_allclose(together, [model.encode([path])[0] for path in odd], atol=1e-4)
    lookalike("index", own_photos, "index", "--checkpoint", "run")
    for path in odd:
        first = PhotoIndex("index").search(path)[0]
        assert (first.path, first.score) == (path, pytest.approx(1, abs=1e-3))

    lookalike("export", "run/model.ckpt", "model.onnx")
    monkeypatch.setattr(sys, "argv", ["encode.py", "model.onnx", "rows.npy", *map(str, odd)])
    runpy.run_path(str(ROOT / "examples/onnx/encode.py"), run_name="__main__")
    np.testing.assert_allclose(np.load("rows.npy"), together, atol=1e-3)
