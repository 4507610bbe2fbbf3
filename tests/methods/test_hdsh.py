import numpy as np
import pytest
import torch

from lookalike.methods.hdsh.additions import initialised
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.transforms import WeightedParts, WithinClassWhitening
from lookalike.training.images import Classes, FittingImages, Rows

WITHIN_CLASSES, BETWEEN_NEIGHBOURS = 0, 1
SIZE = 64


class GivenFeatures(FittingImages):
    def __init__(self, features, labels):
        self.features, self.labels, self.ids = features, labels, np.arange(len(labels))
        count = int(labels.max()) + 1
        self.classes = Classes(list(map(str, range(count))), np.arange(count), False, len(labels))
        self.device = torch.device("cpu")

    def sample_features(self):
        return self.sample(lambda features: features, SIZE)

    def read(self, ids):
        yield Rows(ids, self.features[ids], self.labels[ids])

    def in_sampling_order(self):
        return self.ids


@torch.no_grad()
def started_head(images, damping=True):
    readers = [WithinClassWhitening(WeightedParts([SIZE], [1])) for _ in range(2)]
    head = HdshHead(*readers, 16, "mean", images.classes.names, 2, "adaptive", 0.01, has_hierarchy=False)
    return initialised(head, images, damping, "random")


def damped_axes(reader):
    lost = reader.damping.square().sum(dim=0)
    assert ((lost > 0.5) | (lost < 1e-3)).all()
    return (lost > 0.5).nonzero().flatten().tolist()


def pairs(count, offsets):
    centres = torch.randn(count, SIZE, generator=torch.Generator().manual_seed(0))
    centres[:, :2] = 0
    return torch.cat([centres + offsets, centres - offsets])


@pytest.mark.parametrize("has_unlabelled", [False, True])
def test_only_what_varies_within_a_class_or_between_neighbours_is_damped(has_unlabelled):
    # Five labelled pairs differ along one axis, and five unlabelled pairs along another.
    offsets = torch.eye(SIZE)[[WITHIN_CLASSES] * 5 + [BETWEEN_NEIGHBOURS] * 5]
    images = GivenFeatures(pairs(10, offsets), torch.tensor([0, 1, 2, 3, 4, -1, -1, -1, -1, -1] * 2))
    images.has_unlabelled = has_unlabelled
    head, plain = started_head(images), started_head(images, damping=False)
    assert damped_axes(head.class_input) == [WITHIN_CLASSES]
    assert damped_axes(head.hash_input) == [WITHIN_CLASSES] + [BETWEEN_NEIGHBOURS] * has_unlabelled
    assert damped_axes(plain.class_input) == damped_axes(plain.hash_input) == []


def test_with_more_classes_than_the_sample_holds_each_has_a_prototype_and_damping_still_works(monkeypatch):
    monkeypatch.setattr("lookalike.training.images._SAMPLE_IMAGES", 100)
    images = GivenFeatures(pairs(120, 3 * torch.eye(SIZE)[WITHIN_CLASSES]), torch.arange(120).repeat(2))
    head = started_head(images)
    assert head.class_cosines(images.features).argmax(dim=1).tolist() == images.labels.tolist()
    assert head.class_input.damping.square().sum(dim=0).argmax() == WITHIN_CLASSES
