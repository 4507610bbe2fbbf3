"""Every family of timm and transformers gives its network's own output, or is refused by name.

`make test` takes the families that read their output in a way of their own. `make families` takes all, in minutes.
"""

import os

import pytest
import timm
import torch
import transformers as hub
from support import crop, to_tensor
from torch.nn.functional import cosine_similarity
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_MAPPING_NAMES

from lookalike import LookalikeError, create_backbone

ALL = bool(os.environ.get("LOOKALIKE_ALL_FAMILIES"))
MOST_WEIGHTS = 140_000_000

# These must work. Any other may be refused.
TIMM = {
    "vit_small_patch16_dinov3": {"global_pool": "token"},
    "vit_pe_spatial_tiny_patch16_512": {},
    "test_byobnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "mobilenetv4_conv_small_035": {},
    "hiera_tiny_224": {},
    "levit_128s": {},
}
STAGES = {"hidden_sizes": [32, 64, 128], "depths": [1, 1, 1]}
TRANSFORMERS = {
    "bit": STAGES | {"embedding_size": 32, "num_groups": 2},
    "convnext": STAGES | {"num_stages": 3},
    "dinov3_convnext": STAGES,
    "swin": {"embed_dim": 8, "depths": [1, 1, 1], "num_heads": [1, 1, 1]},
    "beit": {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16},
    "efficientnet": {"width_coefficient": 1.0, "depth_coefficient": 0.1, "hidden_dim": 1280},
}


def count_weights(build):
    with torch.device("meta"):
        return sum(weight.numel() for weight in build().parameters())


def smallest_of(family):
    names = sorted(timm.list_models(module=family), key=len)[:8]
    size, name = min((count_weights(lambda name=name: timm.create_model(name)), name) for name in names)
    if size > MOST_WEIGHTS:
        pytest.skip(f"{name} is too large")
    return name


def unsettle(network):
    """A fresh norm is too like none, and a fresh layer scale hides its block."""
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.rand(weight.shape, generator=generator)
    return network.eval()


def built(must_work, *arguments):
    try:
        return create_backbone(*arguments)
    except LookalikeError as error:
        assert not must_work, error
        pytest.skip(f"refused: {error}")


def require_output(backbone, images, own):
    ours = backbone(images)
    assert (ours.layers[1] - own).norm() <= 2e-3 * own.norm()
    assert ours.layers[0].shape != own.shape or cosine_similarity(*ours.layers).max() < 0.99999
    assert all(stage.ndim == 4 for stage in ours.maps)


@pytest.mark.parametrize("name", [*TIMM, *(f"family {name}" for name in timm.list_modules() if ALL)])
@torch.no_grad()
def test_timm(name):
    name = smallest_of(name.split()[1]) if " " in name else name
    side = min(timm.get_pretrained_cfg(name).input_size[-1], 384)
    backbone = built(name in TIMM, name, "random", side)
    size = {"img_size": side} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    network = unsettle(timm.create_model(name, num_classes=0, **size, **TIMM.get(name, {})))
    backbone.import_weights(network.state_dict())
    images = to_tensor([crop("astronaut", 0).resize((side, side))])
    require_output(backbone, images, network(backbone.preprocessing.normalise(images)))


@pytest.mark.parametrize("family", sorted({*TRANSFORMERS, *(MODEL_FOR_IMAGE_MAPPING_NAMES if ALL else ())}))
@torch.no_grad()
def test_transformers(tmp_path, family):
    try:
        config = hub.AutoConfig.for_model(family, **TRANSFORMERS.get(family, {}))
        if count_weights(lambda: hub.AutoModel.from_config(config)) > MOST_WEIGHTS:
            pytest.skip("too large")
        config.mask_ratio = 0.0
        network = unsettle(hub.AutoModel.from_config(config))
        network.save_pretrained(tmp_path)
        processor = IMAGE_PROCESSOR_MAPPING.get(type(config), {"torchvision": hub.ViTImageProcessor})["torchvision"]()
        processor.save_pretrained(tmp_path)
    except (ImportError, LookupError, OSError, TypeError, ValueError) as error:
        assert family not in TRANSFORMERS
        pytest.skip(f"does not build from its defaults: {error}")
    side = side if isinstance(side := getattr(config, "image_size", None), int) and side < 400 else 224
    backbone, picture = built(family in TRANSFORMERS, str(tmp_path), "pretrained", side), crop("astronaut", 0)
    picture = picture.resize((side, side))
    output = network(processor(picture, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"])
    last, pooler = output.last_hidden_state, getattr(network, "pooler", None)
    is_classifiers = pooler is not None and any(weight.ndim > 1 for weight in pooler.parameters())
    if output.get("pooler_output") is not None and not is_classifiers:
        own = output.pooler_output.flatten(1)
    elif last.ndim == 4:
        own = last.mean(dim=(2, 3))
    else:
        has_token = any("cls_token" in name for name in network.state_dict())
        own = last[:, has_token:].mean(dim=1) if getattr(config, "use_mean_pooling", not has_token) else last[:, 0]
    require_output(backbone, to_tensor([picture]), own)


def test_openais_clip_gets_the_activation_that_it_was_trained_with(monkeypatch):
    asked = []
    monkeypatch.setattr(timm, "create_model", lambda name, **_: asked.append(name))
    with pytest.raises(LookalikeError):
        create_backbone("vit_base_patch32_clip_224.openai", "random")
    assert asked == ["vit_base_patch32_clip_quickgelu_224.openai"]


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@torch.no_grad()
def test_timms_own_weights_file_loads_at_another_size_as_timm_loads_it(tmp_path, name, side=96):
    torch.save(unsettle(timm.create_model(name)).state_dict(), file := tmp_path / "weights.pth")
    size = {"img_size": side} if "vit" in name else {}
    network = timm.create_model(name, True, pretrained_cfg_overlay={"file": str(file)}, num_classes=0, **size).eval()
    backbone, images = create_backbone(name, str(file), side), to_tensor([crop("astronaut", 0).resize((side, side))])
    require_output(backbone, images, network(backbone.preprocessing.normalise(images)))
