import pytest
import torch
from formats.store import write_tiny_backbone

from lookalike import create_backbone
from lookalike.cache.features import weights_digest
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import LastLayers, Pooled
from lookalike.nn.trunk import Trunk


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit", "dinov2"])
def test_the_two_parts_give_the_features_and_the_gradients_of_the_whole(name, tmp_path):
    write_tiny_backbone(tmp_path)
    backbone = create_backbone(str(tmp_path) if name == "dinov2" else name, "random", 64)
    extractor, images = Extractor(backbone, LastLayers()).train(), torch.randint(256, (7, 3, 64, 64))
    extractor.precision = torch.float32
    extractor.unfreeze(1)
    trunk, learning = Trunk.of(extractor), [weight for weight in backbone.parameters() if weight.requires_grad]
    results = extractor(images), trunk.features(extractor, trunk.outputs(extractor, images))
    whole, in_parts = ([part, *torch.autograd.grad(part.sin().sum(), learning)] for part in results)
    torch.testing.assert_close(in_parts, whole, atol=1e-4, rtol=1e-3)

    digest = weights_digest(backbone, trunk)
    for weight in learning:
        weight.data += 1
    assert weights_digest(backbone, trunk) == digest
    next(backbone.parameters()).data += 1
    assert weights_digest(backbone, trunk) != digest


def test_there_is_no_trunk_where_all_learns_or_where_features_read_inside_it():
    backbone = create_backbone("test_resnet", "random", 64)
    backbone.unfreeze("all")
    assert Trunk.of(Extractor(backbone, LastLayers())) is None
    backbone.unfreeze(1)
    assert Trunk.of(Extractor(backbone, Pooled(stages=(-3, -1)))) is None
