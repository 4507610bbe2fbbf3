"""Each family of backbone gives its own model's output, after that model's own preprocessing."""

import numpy as np
import pytest
import timm
import torch
import transformers as hub
from PIL import Image
from support import crop, to_tensor

from lookalike import LookalikeError
from lookalike.checkpoint.migrations import from_format_1, from_format_2
from lookalike.checkpoint.schema import describe, own_parts, rebuild
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import Preprocessing, decode
from lookalike.nn.backbones import create_backbone
from lookalike.nn.backbones.transformers_models import TransformersBackbone

PICTURE = crop("astronaut", 0)
SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
SMALL |= {"image_size": 32, "patch_size": 8}


def pooler(output):
    return output.pooler_output.flatten(1)


def first_token(output):
    return output.last_hidden_state[:, 0]


def mean_token(output):
    return output.last_hidden_state.mean(dim=1)


FAMILIES = {
    "Dinov2": (SMALL, pooler),
    "DINOv3ViT": (SMALL | {"num_register_tokens": 2}, pooler),
    "ViT": (SMALL, first_token),
    "ViTMAE": (SMALL, first_token),
    "IJepa": (SMALL, mean_token),
    "SiglipVision": (SMALL, pooler),
    "CLIPVision": (SMALL, pooler),
    "ResNet": ({"embedding_size": 8, "hidden_sizes": [8, 16, 32], "depths": [1, 1, 1]}, pooler),
}


def activations(backbone):
    return backbone(to_tensor([decode(ImageSource(PICTURE), backbone.preprocessing).picture]))


def as_stored(backbone, to_format_2):
    stored = describe(backbone)
    del stored["arguments"]["reading"]
    extractor = {"backbone": to_format_2(stored)}
    from_format_2({"arguments": {"extractor": {"arguments": extractor}}})
    old = rebuild(extractor["backbone"], own_parts()).eval()
    old.import_weights(backbone.export_weights())
    return old


def saved(family, folder):
    torch.manual_seed(0)
    model = getattr(hub, f"{family}Model")(getattr(hub, f"{family}Config")(**FAMILIES[family][0])).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:  # a fresh norm is too like none
            weight.data += torch.rand_like(weight)
    model.save_pretrained(folder)
    size = {"height": 32, "width": 32}
    processor = hub.ViTImageProcessor(size=size, resample=3, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.4, 0.3])
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_hugging_face_family(tmp_path, family):
    model, processor = saved(family, tmp_path)
    model.config.mask_ratio = 0.0
    output = model(**processor(PICTURE, return_tensors="pt"), output_hidden_states=True)
    ours = activations(create_backbone(str(tmp_path), image_size=32))
    torch.testing.assert_close(ours.layers[1], FAMILIES[family][1](output), atol=0.02, rtol=0.02)
    if norm := {"Dinov2": "layernorm", "DINOv3ViT": "norm", "SiglipVision": "post_layernorm"}.get(family):
        earlier = getattr(model, norm)(output.hidden_states[-2])[:, -16:]
        torch.testing.assert_close(ours.stage(-2).flatten(2).mT, earlier, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_vit2", "test_vit3"])
@torch.no_grad()
def test_a_timm_family(name):
    backbone = create_backbone(name, "random", 160)
    recipe = timm.data.resolve_model_data_config(backbone.network) | {"crop_pct": 1.0, "crop_mode": "squash"}
    pixels = timm.data.create_transform(**recipe)(PICTURE)[None]
    torch.testing.assert_close(activations(backbone).layers[1], backbone.network(pixels), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_stored_encoder_of_format_1_keeps_the_token_that_its_index_was_made_with(tmp_path):
    saved("SiglipVision", tmp_path)
    backbone = create_backbone(str(tmp_path), image_size=32)
    old = as_stored(backbone, from_format_1)
    torch.testing.assert_close(activations(old).layers[1], activations(backbone).stage(-1)[:, :, 0, 0])


@torch.no_grad()
def test_a_stored_encoder_of_format_2_keeps_the_mean_of_the_last_map():
    backbone = create_backbone("test_efficientnet", "random", 64)
    old = activations(as_stored(backbone, lambda part: part | {"arguments": part["arguments"] | {"own_summary": True}}))
    torch.testing.assert_close(old.layers[1], activations(backbone).stage(-1).mean(dim=(2, 3)))
    assert old.layers[1].shape != activations(backbone).layers[1].shape


@pytest.mark.parametrize(
    ("resize", "middle_row", "first_row"),
    [("squash", "RGGB", "RGGB"), ("crop", "GGGG", "GGGG"), ("pad", "RGGB", "----")],
)
def test_a_wide_picture_is_squashed_cropped_or_padded(resize, middle_row, first_row):
    stripes = np.repeat(255 * np.eye(3, dtype=np.uint8)[[0, 1, 1, 2]], 32, axis=0)
    wide = ImageSource(Image.fromarray(np.tile(stripes, (64, 1, 1))))
    square = np.asarray(decode(wide, Preprocessing(32, mean=(0.5, 0.5, 0.5), resize=resize)).picture)
    names = {(255, 0, 0): "R", (0, 255, 0): "G", (0, 0, 255): "B", (128, 128, 128): "-"}
    assert ["".join(names[tuple(pixel)] for pixel in square[row, 4::8]) for row in (16, 0)] == [middle_row, first_row]


def test_a_description_with_endless_layers_is_refused_before_they_are_named():
    with pytest.raises(LookalikeError, match="over 1,000 layers"):
        TransformersBackbone("vit", Preprocessing(32), {"model_type": "dinov2", "num_hidden_layers": 10**6})
