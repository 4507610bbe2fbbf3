"""`load`, `lookalike export`, and searching through ONNX Runtime."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from formats.store import in_float32, write_tiny_backbone
from PIL import Image
from support import ROOT, crop, folder_data, save, write_photos

from lookalike import LookalikeError, PhotoIndex, load, update_index
from lookalike.checkpoint.file import read_checkpoint
from lookalike.export import onnx as export
from lookalike.export.metadata import EncoderMetadata
from lookalike.export.runtime import Graph, OnnxEncoder
from lookalike.index.info import describe
from lookalike.nn.heads.descriptor import DescriptorHead
from lookalike.search import Descriptors, Gallery

pytestmark = pytest.mark.usefixtures("lookalike")
DINO = "backbone.name=tiny", "backbone.image_size=56"
MODELS = {
    "hdsh": (*DINO, "model.num_bits=12", "data.hierarchy=hierarchy.csv"),
    "hdsh_bytes": ("data.hierarchy=hierarchy.csv", "backbone.resize=pad"),
    "csq": (*DINO, "model.num_bits=16"),
    "multi_similarity": (*DINO, "model.dim=8", "backbone.resize=crop"),
}
ROWS = {"hdsh": ("uint8", 2), "hdsh_bytes": ("float32", None), "csq": ("uint8", 2), "multi_similarity": ("float32", 8)}


def python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("model", MODELS)
def test_the_example_reproduces_encode_and_the_graph_ranks_as_torch_does(lookalike, photos, model):
    write_tiny_backbone(Path("tiny"))
    Path("hierarchy.csv").write_text("child,parent\nastronaut,space\nrocket,space\n")
    lookalike.train("run", *folder_data(photos), f"model={model}", *MODELS[model])
    lookalike("export", "run/model.ckpt", "model.onnx")
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    (exif := Image.Exif())[0x0112] = 6
    turned = save(crop("rocket", 0, (700, 500)), Path("large and turned.jpg"), exif=exif)
    queries = [*map(str, sorted(photos.glob("*/00.jpg"))), str(turned)]
    python(
        "import runpy, sys; sys.modules['torch'] = sys.modules['lookalike'] = None; "
        f"runpy.run_path({str(ROOT / 'examples/onnx/encode.py')!r}, run_name='__main__')",
        *("model.onnx", "rows.npy", *queries),
    )
    rows, (kind, length) = load("run/model.ckpt").encode(queries, batch_size=2), ROWS[model]
    assert (rows.dtype, rows.shape) == (np.load("rows.npy").dtype, (5, length or rows.shape[1]))
    assert rows.dtype == kind
    np.testing.assert_allclose(np.load("rows.npy"), rows, atol=1e-4)
    assert kind == "uint8" or np.linalg.norm(rows, axis=1) == pytest.approx(1, abs=1e-4)  # the fit's mark

    encoder, exported = (
        read_checkpoint(Path("run/model.ckpt")).encoder,
        OnnxEncoder([Graph(Path("model.onnx").read_bytes())]),
    )
    assert (exported.metadata.is_trained, exported.metadata.rule.class_similarity is not None) == (
        True,
        "hdsh" in model,
    )
    size = exported.metadata.preprocessing.image_size
    images = np.stack([crop(name, seed, (size, size)) for name in ("coffee", "rocket") for seed in range(9)])
    with in_float32():
        signatures = encoder.encode(torch.from_numpy(images := images.transpose(0, 3, 1, 2)))
    expected = Gallery(signatures, encoder.head.rule).search(signatures, 18).scores
    found = Gallery(signatures, exported.metadata.rule).search(exported.queries(images), 18).scores
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.usefixtures("tiny_default_backbone")
def test_a_search_imports_no_torch_gives_its_hits_and_works_after_a_fork(own_photos):
    update_index(own_photos, "index")
    (extractor,) = Path("index").glob("extractor-*")
    update_index(write_photos(own_photos, 4, first=20), "index")
    assert list(Path("index").glob("extractor-*")) == [extractor]
    query = save(crop("coffee", 99), Path("query.jpg"))
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "import lookalike.server.run; from lookalike.cli.main import dispatch\n"
        "dispatch(['search', 'index', 'query.jpg', '--json', '--html', 'hits.html', '--where', 'label=rocket'])\n"
        "dispatch(['search', 'index', 'query.jpg', '--json', '--rerank', 'aqe'])\n"
        "import os, signal; from lookalike import PhotoIndex\n"
        "(index := PhotoIndex('index')).remove('astronaut/00.jpg')\n"
        "index.set_fields(index.add(open('query.jpg', 'rb').read(), id=7), {'price': 3})\n"
        "if os.fork() == 0: signal.alarm(60); sys.exit(len(index.search('query.jpg')) - 10)\n"
        "assert os.wait()[1] == 0"
    )
    row, index = load("index").encode(query)[0], PhotoIndex("index")
    expected = index.search(row, where={"label": "rocket"}), index.search(row, rerank="aqe")
    for line, hits in zip(python(script).splitlines(), expected, strict=True):
        found = {hit["name"]: hit["score"] for hit in json.loads(line)["hits"]}
        assert found == pytest.approx({hit.name: hit.score for hit in hits}, abs=1e-3)

    extractor.write_bytes(b"\xff" * extractor.stat().st_size)
    with pytest.raises(LookalikeError, match="is damaged"):
        PhotoIndex("index")


def test_a_model_that_cannot_be_exported_is_refused_by_name_and_searched_through_torch(lookalike, photos):
    lookalike.train("run", *folder_data(photos), "model=vlad", "model.num_centres=4", "model.local_dim=8")
    assert "holds vlad on test_resnet" in lookalike.refuses("export", "run/model.ckpt", "model.onnx")
    assert not Path("model.onnx").exists()
    assert "on torch" in update_index(photos, "index", checkpoint="run/model.ckpt").notes[0]
    assert describe(Path("index"))["queries_run_on"] == "torch"
    assert PhotoIndex("index").search(photos / "coffee/00.jpg")[0].name == "coffee/00.jpg"


@pytest.fixture
def stored(lookalike):
    shutil.unpack_archive(ROOT / "tests/formats/format-1.zip")
    return next(Path("itq").glob("encoder-*"))


def test_a_graph_that_differs_from_torch_is_not_written(lookalike, stored, monkeypatch):
    run = Graph.__call__
    monkeypatch.setattr(Graph, "__call__", lambda graph, batch: run(graph, batch[::-1].copy()))
    assert "differs from torch's" in lookalike.refuses("export", stored, "model.onnx")
    assert not Path("model.onnx").exists()


def test_a_head_that_makes_its_signatures_in_its_own_way_is_not_exported(stored, monkeypatch):
    monkeypatch.setattr(DescriptorHead, "signatures", lambda head, features: Descriptors(-features.numpy()))
    with pytest.raises(export.NotExportable, match="DescriptorHead"):
        export.Exporter(read_checkpoint(stored).encoder, "").head()


def test_a_card_keeps_the_class_matrix_of_format_1(stored):
    metadata = EncoderMetadata.of(read_checkpoint(Path("model.ckpt")).encoder)
    np.testing.assert_array_equal(
        EncoderMetadata.from_json(metadata.to_json()).rule.class_similarity, metadata.rule.class_similarity
    )


def test_each_slip_is_named(lookalike, stored):
    Path("taken.onnx").touch()
    assert "exists" in lookalike.refuses("export", stored, "taken.onnx")
    assert "must end in .onnx" in lookalike.refuses("export", stored, "rows.npy")
    assert "does not exist" in lookalike.refuses("export", "gone.ckpt", "model.onnx")
    model, photo = load("itq", device="cpu"), Path("photos/coffee/00.jpg")
    rows = model.encode([photo, photo.read_bytes(), Image.open(photo), "photos/rocket/00.jpg"])
    assert (rows == rows[0]).all(axis=1).tolist() == [True, True, True, False]
    assert (model.encode([]).shape, model.encode(photo).shape) == ((0, rows.shape[1]), (1, rows.shape[1]))
    for call, cause in [
        (lambda: model.encode([photo, "gone.jpg"]), "gone.jpg cannot be read"),
        (lambda: model.encode([photo] * 40 + [b"text"]), r"images\[40\] cannot be read"),
        (lambda: model.encode([7]), "not a int"),
        (lambda: load("photos"), "is a folder"),
        (lambda: load("itq", device="tpu"), "tpu"),
        (lambda: PhotoIndex("itq").search(rows[0]), "Give the picture"),
    ]:
        with pytest.raises(LookalikeError, match=cause):
            call()
