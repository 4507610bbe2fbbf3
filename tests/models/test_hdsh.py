from types import SimpleNamespace

import pytest
import torch

from lookalike.backbones import create_backbone
from lookalike.models.hdsh import HDSH

WITHIN_CLASSES, BETWEEN_NEIGHBOURS = 0, 1


@pytest.mark.parametrize("has_photos_to_fit_on", [False, True])
def test_only_what_varies_within_a_class_or_between_neighbours_is_damped(has_photos_to_fit_on):
    model = HDSH(trainable_stages=1)
    backbone = create_backbone("test_resnet", "random", 32)
    dataset = SimpleNamespace(parents={}, fit=[0] * has_photos_to_fit_on)
    model.encoder = model.build_for_classes(backbone, list("abcde"), dataset)
    axes = torch.eye(model.head.hash_input.dim)
    centres = torch.randn(10, len(axes), generator=torch.Generator().manual_seed(0))
    centres[:, :2] = 0
    # Five labelled pairs differ along one axis, and five unlabelled pairs along another.
    offsets = axes[[WITHIN_CLASSES] * 5 + [BETWEEN_NEIGHBOURS] * 5]
    classes = torch.tensor([0, 1, 2, 3, 4, -1, -1, -1, -1, -1] * 2)
    model.sample_with_classes = lambda survey: (torch.cat([centres + offsets, centres - offsets]), classes)
    model.fit_statistics(SimpleNamespace(seed=0, data=SimpleNamespace(dataset=dataset)))

    def damped_axes(reader):
        lost = reader.damping.square().sum(dim=0)
        assert ((lost > 0.5) | (lost < 1e-3)).all()
        return (lost > 0.5).nonzero().flatten().tolist()

    assert damped_axes(model.head.class_input) == [WITHIN_CLASSES]
    assert damped_axes(model.head.hash_input) == [WITHIN_CLASSES] + [BETWEEN_NEIGHBOURS] * has_photos_to_fit_on
