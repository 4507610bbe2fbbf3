"""The backbone in 8 bits."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import crop, to_tensor
from transformers import Dinov2Config

from lookalike import PhotoIndex, create_backbone, embed, update_index
from lookalike.export.onnx import Exporter
from lookalike.export.runtime import Graph
from lookalike.index.encoding.precision import agreement
from lookalike.index.info import describe
from lookalike.nn.heads.descriptor import pooled_encoder

pytestmark = pytest.mark.usefixtures("lookalike")


def small_transformer():
    Dinov2Config(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, image_size=56).save_pretrained("small")
    Path("small/preprocessor_config.json").write_text("{}")
    torch.manual_seed(0)
    return create_backbone("small", "random", 56)


def test_a_transformer_is_fused_and_its_integers_cannot_saturate():
    encoder = pooled_encoder(small_transformer(), "gem").eval()
    floats = (exporter := Exporter(encoder, "")).extractor()
    graph = onnx.load_from_string(integers := exporter.in_8_bits(floats)).graph
    kinds = [node.op_type for node in graph.node]
    assert (kinds.count("MultiHeadAttention"), kinds.count("MatMulInteger"), kinds.count("Softmax")) == (2, 12, 0)
    weights = [
        onnx.numpy_helper.to_array(each) for each in graph.initializer if each.data_type == onnx.TensorProto.INT8
    ]
    assert 2 * 255 * max(np.abs(each).max().item() for each in weights) < 2**15  # AVX2 adds two products in 16 bits
    image = to_tensor([crop("coffee", 0, (56, 56))])
    alone, shared = (Graph(integers, threads)(image.numpy())["features"] for threads in (1, 2))
    np.testing.assert_allclose(alone, shared, atol=1e-6)
    assert torch.cosine_similarity(torch.from_numpy(alone).flatten(1), encoder.extractor(image).flatten(1)) > 0.999


def test_agreement_is_1_for_the_same_hits_and_about_0_for_chance():
    true, others = np.random.default_rng(0).normal(size=(2, 300, 16))
    assert agreement(true, 2 * true) == 1
    assert abs(agreement(true, others)) < 0.05


@pytest.mark.usefixtures("tiny_default_backbone")
@pytest.mark.parametrize(("least", "expected"), [(0.5, "int8"), (1.01, "float32")])
def test_auto_measures_once_says_what_it_took_and_queries_follow(lookalike, photos, monkeypatch, least, expected):
    monkeypatch.setattr("lookalike.index.encoding.precision.LEAST_WEIGHTS", 0)
    monkeypatch.setattr("lookalike.index.encoding.precision.LEAST_AGREEMENT", least)
    assert f"in {expected}. On 24 of the photos" in " ".join(update_index(photos, "index").notes)
    about = describe(Path("index"))
    assert (about["precision"], 0.5 < about["int8_agreement"] <= 1) == (expected, True)
    assert not update_index(photos, "index", precision="auto").notes
    assert PhotoIndex("index").search(photos / "coffee/00.jpg", 1)[0].score == pytest.approx(1, abs=1e-5)
    assert f"in {expected}" in " ".join(embed(photos, "rows").notes)

    for precision in ("float32", "int8"):
        lookalike("export", "index", f"{precision}.onnx", "--precision", precision)
    image = to_tensor([crop("coffee", 0, (64, 64))]).numpy()
    large, small = (Graph(Path(f"{name}.onnx").read_bytes())(image)["descriptor"] for name in ("float32", "int8"))
    assert (large * small).sum() > 0.9
    assert Path("int8.onnx").stat().st_size < 0.6 * Path("float32.onnx").stat().st_size
