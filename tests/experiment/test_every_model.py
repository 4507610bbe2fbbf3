"""One contract for all models."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUICK, ROOT, TINY, finish, folder_data, metrics, start

from lookalike import PhotoIndex
from lookalike.checkpoint.file import read_checkpoint

LOCAL = ["bof", "vlad", "fisher", "triangulation"]
MODELS = sorted({file.stem for file in ROOT.glob("conf/model/[!_]*.yaml")} - {f"sift_{name}" for name in LOCAL})
LEARNT = ["hdsh", "csq", "metric_learning", "multilayer_learnt"]
SMALL_CODEBOOK = "model.num_centres=8", "model.local_dim=16"
CASES = {name: (*TINY, f"model={name}", *(SMALL_CODEBOOK if name in LOCAL else ())) for name in MODELS}
CASES |= {f"sift_{name}": (f"model=sift_{name}", "backbone.image_size=96", *SMALL_CODEBOOK) for name in LOCAL}
CASES["hashed vlad"] = (*CASES["vlad"], "model.num_bits=48")
CASES["best_descriptor"] = (*TINY, "experiment=best_descriptor", "model.stage=[-2,-1]")
CASES["several scales"] = (*CASES["gem"], "model.scales=[1,0.5]")


@pytest.mark.parametrize("case", CASES)
def test_fit_save_load_encode_index_search(lookalike, photos, other_photos, case):
    data = *folder_data(photos), "data.val_fraction=0.2"
    lookalike("train", *CASES[case], *QUICK, *data, f"data.fit_path={other_photos}", "output_dir=run")
    lookalike("eval", "checkpoint=run/model.ckpt", *data, "trainer.precision=32", "output_dir=again")
    assert metrics("again")["map"] == metrics("run")["map"]
    assert metrics("run")["marks"] == []

    encoder = read_checkpoint(Path("run/model.ckpt")).encoder
    size = encoder.extractor.backbone.preprocessing.image_size
    blank = encoder.encode(torch.zeros(1, 3, size, size))
    assert all(np.isfinite(array).all() for array in blank.arrays().values())
    assert blank.bytes_per_image == metrics("run")["bytes_per_image"]

    lookalike("index", photos, "index", "--checkpoint", "run/model.ckpt")
    index = PhotoIndex("index")
    for query in sorted(photos.glob("*/0[0-2].jpg")):
        # Fine-tuning brings some crops of a class within a cosine of 0.98, which 16 bytes cannot tell apart.
        hits = index.search(query, 3 if case == "hdsh_tuned" else 1)
        assert (hits[0].label, query in [hit.path for hit in hits]) == (query.parent.name, True)


def test_two_processes_give_the_same_result(lookalike, photos, other_photos, tmp_path):
    """Two processes with batches of 8 draw the same images in a step as one with batches of 16."""
    # With tests/methods/test_ddp.py, this covers every class of method and every way of fitting.
    models = [
        "hdsh_product",
        "hdsh_tuned",
        "csq",
        "orthohash",
        "hashnet",
        "proxy_anchor",
        "itq",
        "pq",
        "bof",
        "vlad",
        "triangulation",
    ]
    common = (
        "-m",
        f"model={','.join(models)}",
        *SMALL_CODEBOOK,
        # Batch norm on the code takes each process's own batch, as in any network, and only GPUs can synchronise it.
        "model.batch_norm=false",
        *TINY,
        *QUICK,
        *folder_data(photos),
        f"data.fit_path={other_photos}",
    )
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    two = "trainer.devices=2", "data.batch_size=8", "output_dir=two"
    process = start(*torchrun, "--", ROOT / "train.py", *common, *two, cwd=tmp_path, LOOKALIKE_CACHE=tmp_path / "cache")
    lookalike("train", *common, "data.batch_size=16", "output_dir=one")
    finish(process)
    assert sorted(os.listdir("two")) == sorted(os.listdir("one"))
    for model in models:
        one, two = metrics(f"one/model-{model}"), metrics(f"two/model-{model}")
        assert two["provenance"]["processes"] == 2
        assert two["map"] == pytest.approx(one["map"], abs=1e-4), model


@pytest.mark.parametrize("model", [*LEARNT, "spoc", "rmac", "itq"])
def test_sift_is_refused_for_methods_that_need_a_network(lookalike, photos, model):
    assert "only keypoints" in lookalike.refuses("train", f"model={model}", "backbone=sift", *folder_data(photos))
