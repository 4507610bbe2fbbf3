"""Stores the sample of a new format version: an index for each kind of encoder, and what a search of it gives.

    PYTHONPATH=tests python tests/formats/store.py tests/formats/format-2.zip

Never make a released format's sample again: its use is that an old release wrote it.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

from support import QUICK, folder_data, write_photos

from lookalike import PhotoIndex, update_index
from lookalike.cli.main import dispatch

QUERY = "photos/coffee/00.jpg"
SMALL_CODEBOOK = "model.num_centres=4", "model.local_dim=8"
MODELS = {
    "hdsh": ["data.hierarchy=hierarchy.csv"],
    "csq": [],
    "itq": [],
    "gem": ["model.scales=[1,0.5]", "model.turned_weight=0.5", "model.last_level_weight=0.5"],
    "rmac": [],
    "multilayer_learnt": ["model.dim=8"],
    "bof": SMALL_CODEBOOK,
    "fisher": SMALL_CODEBOOK,
    "triangulation": SMALL_CODEBOOK,
    "vlad": SMALL_CODEBOOK,
}


def in_float32():
    return mock.patch("lookalike.encoders.extractor._has_bfloat16", return_value=False)


def hits(index):
    return [asdict(hit) | {"path": None} for hit in PhotoIndex(index).search(QUERY, k=5)]


def write_tiny_backbone(folder):
    """The default backbone's architecture, at a few kilobytes."""
    from transformers import Dinov2Config

    Dinov2Config(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, mlp_ratio=1, image_size=56
    ).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")


def write_sample():
    write_photos(Path("photos"), count=10)
    write_tiny_backbone(Path("tiny"))
    Path("hierarchy.csv").write_text("child,parent\nastronaut,space\nrocket,space\n")
    backbone = "backbone.name=tiny", "backbone.weights=random", "backbone.image_size=56"
    for model, options in MODELS.items():
        data = *folder_data("photos"), "data.fit_path=photos"
        assert not dispatch(["train", f"model={model}", *options, *backbone, *QUICK, *data, f"output_dir={model}"])
        index = Path("sample", model)
        update_index("photos", index, checkpoint=f"{model}/model.ckpt")
        header = index / "index.json"
        header.write_text(header.read_text().replace(str(Path.cwd()), ""))
    Path("sample/hits.json").write_text(json.dumps({model: hits(f"sample/{model}") for model in MODELS}))
    for name in ("model.ckpt", "metrics.json"):
        shutil.copy(f"hdsh/{name}", "sample")
    shutil.copytree("photos", "sample/photos")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), in_float32():
        write_sample()
        shutil.make_archive(str(target.with_suffix("")), "zip", "sample")
