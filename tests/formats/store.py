"""Stores the sample of a new format version: an index for each kind of encoder, and what a search of it gives.

    PYTHONPATH=tests python tests/formats/store.py tests/formats/format-3.zip

Never make a released format's sample again: its use is that an old release wrote it.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

from support import QUICK, folder_data, write_photos

from lookalike import PhotoIndex, update_index
from lookalike.cli.main import dispatch
from lookalike.index.storage.folder import IndexStore

QUERY = "photos/coffee/00.jpg"
_LATER_KEYS = "labels", "fields", "id", "picture", "region"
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
    "hdsh-bytes": ["model.bytes=8", "data.hierarchy=hierarchy.csv"],
    "hdsh-paper": ["model.damping=false", "model.cosine_classifier=false", "model.weighted_bits=false"],
    "csq-weighted": ["model.damping=true", "model.weighted_bits=true", "backbone.resize=pad"],
    "multi_similarity": ["model.dim=8"],
    "pq": ["model.bytes=8"],
}


def in_float32():
    return mock.patch("lookalike.nn.encoder._has_bfloat16", return_value=False)


def hits(index, k=5):
    return [
        {key: value for key, value in asdict(hit).items() if key not in _LATER_KEYS} | {"path": None}
        for hit in PhotoIndex(index).search(QUERY, k)
    ]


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
    for name, options in MODELS.items():
        model, data = f"model={name.partition('-')[0]}", (*folder_data("photos"), "data.fit_path=photos")
        assert not dispatch(["train", model, *options, *backbone, *QUICK, *data, f"output_dir={name}"])
        update_index("photos", f"sample/{name}", checkpoint=f"{name}/model.ckpt")
    update_index("photos", "sample/compressed", checkpoint="gem/model.ckpt", bytes=16)
    PhotoIndex("sample/csq").add("photos/coffee/01.jpg", "cup", {"sku": "7"})
    PhotoIndex("sample/csq").add(Path("photos/rocket/01.jpg").read_bytes(), fields={"price": 7.5}, id="A-17")
    PhotoIndex("sample/csq").remove("coffee/02.jpg")
    headers = sorted(Path("sample").glob("*/index.json"))
    for header in headers:  # the scratch folder is no part of the sample
        current = (store := IndexStore(header.parent)).read_finished().header
        store.commit(replace(current, state=replace(current.state, photos="/photos")))
    Path("sample/hits.json").write_text(json.dumps({header.parent.name: hits(header.parent) for header in headers}))
    for name in ("model.ckpt", "metrics.json"):
        shutil.copy(f"hdsh/{name}", "sample")
    shutil.copytree("photos", "sample/photos")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), in_float32():
        write_sample()
        shutil.make_archive(str(target.with_suffix("")), "zip", "sample")
