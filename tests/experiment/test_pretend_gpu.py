import json
import re

import pytest
from support import ROOT, TINY, folder_data, metrics, start

SCRIPT = """
import json, sys
from lookalike import PhotoIndex, load
from lookalike.cli.main import dispatch
from lookalike.export import onnx

def refuse(*_):
    raise onnx.NotExportable("queries are to run on the device too")

onnx.Exporter = refuse
photos, cases = sys.argv[1], json.loads(sys.argv[2])
for name, overrides in cases.items():
    assert not dispatch(["train", *overrides, f"output_dir={name}"]), name
    assert not dispatch(["index", photos, f"{name}.index", "--checkpoint", f"{name}/model.ckpt"]), name
    index, photo = PhotoIndex(f"{name}.index"), f"{photos}/coffee/00.jpg"
    assert len(index.search(photo, 3)) == 3, name
    if name in ("hdsh", "spoc", "bytes"):
        assert index.add(photo) == "coffee/00.jpg"
        assert len(load(f"{name}.index", device="cuda").encode([photo, photo])) == 2
"""
# One for each class of method and each loss. Config files that only change a value add no tensor.
CASES = {
    name: [f"model={name}"] for name in ("hdsh", "csq", "orthohash", "spoc", "crow", "itq", "rmac", "pq", "bihalf")
}
CASES |= {name: [f"model={name}"] for name in ("dpsh", "hashnet", "dtsh", "greedyhash", "hyp2", "multilayer_learnt")}
CASES |= {name: [f"model={name}"] for name in ("arcface", "proxy_anchor", "multi_similarity", "supcon", "triplet")}
CASES |= {
    name: [f"model={name}", "model.num_centres=4", "model.local_dim=8"]
    for name in ("bof", "vlad", "fisher", "triangulation")
}
CASES["tuned"] = ["model=hdsh", "model.trainable_stages=1", "trainer.precision=bf16-mixed"]
CASES["augmented"] = ["model=multi_similarity", "model.trainable_stages=all", "trainer.precision=16-mixed"]
CASES["adapted"] = ["model=hdsh", "model.bytes=8", "model.lora_rank=2"]
CASES["viewed"] = ["model=cibhash", "model.nested=[8,16]"]
CASES["taught"] = ["model=multi_similarity", "model.teacher=hdsh/model.ckpt", "data.sampling=hard"]
CASES["reranked"] = ["model=gem", "rerank=qam", "rerank.shortlist=3"]
CASES["bytes"] = ["model=hdsh", "model.bytes=8"]


def test_every_method_trains_is_scored_and_is_indexed_on_a_pretend_gpu(photos, tmp_path):
    short = "trainer=gpu", "trainer.max_epochs=1", "trainer.limit_train_batches=2", "data.num_workers=0"
    cases = {name: [*TINY, *folder_data(photos), *short, *own] for name, own in CASES.items()}
    (tmp_path / "all.py").write_text(SCRIPT)
    process = start(ROOT / "tests/pretend_gpu.py", "all.py", photos, json.dumps(cases), cwd=tmp_path)
    output, _ = process.communicate()
    if process.returncode == 77:
        pytest.skip(output)
    assert process.returncode == 0, output
    assert int(re.search(r"(\d+) operations on the pretend GPU", output)[1]) > 10_000
    for name in cases:
        result = metrics(tmp_path / name)
        assert result["provenance"]["device"] == "pretend GPU"
        assert result["map"] > result["chance"], name
