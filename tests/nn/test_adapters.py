import pytest
import torch

from lookalike import create_backbone
from lookalike.nn.adapters import adapted_layers
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers
from lookalike.training.blend import merged_copy

# Plain layers; `qkv` layers that are read and never called; convolutions that pad or standardise in their own way.
NETWORKS = {"test_vit": 32, "eva02_tiny_patch14_224": 28, "beit_base_patch16_224": 32}
NETWORKS |= {"tf_efficientnetv2_b0": 32, "test_nfnet": 32, "resnetv2_50x1_bit": 32}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_adapter_learns_and_merges_to_the_same_features(name):
    torch.manual_seed(0)
    backbone = create_backbone(name, "random", NETWORKS[name])
    for weight in backbone.parameters():  # some start at 0, which would hide their branch
        weight.add_(0.05 * torch.randn_like(weight))
    extractor, images = Extractor(backbone, LastLayers()), torch.randint(256, (2, 3, NETWORKS[name], NETWORKS[name]))
    extractor.precision = torch.float32
    keys, before = backbone.state_dict().keys(), extractor(images)
    extractor.unfreeze(1 if "beit" in name else "all", lora_rank=2)
    torch.testing.assert_close(extractor(images), before, rtol=1e-3, atol=1e-3)

    (extractor(images) * torch.randn_like(before)).sum().backward()
    second_factors = {key: weight for key, weight in backbone.named_parameters() if "lora_B" in key}
    assert len(second_factors) == len(adapted_layers(backbone)) > 2
    assert [key for key, weight in second_factors.items() if weight.grad is None or not weight.grad.any()] == []

    with torch.no_grad():
        for weight in second_factors.values():
            weight.normal_(std=0.02)
        merged, adapted = merged_copy(extractor), extractor(images)
    assert merged.backbone.state_dict().keys() == keys
    assert (merged(images) - adapted).norm() < 1e-2 * (adapted - before).norm()
