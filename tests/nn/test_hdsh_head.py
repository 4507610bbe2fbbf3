import math

import numpy as np
import pytest
import torch

from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.transforms import WeightedParts, WithinClassWhitening


def make_head(num_bits=3, bit_threshold="mean"):
    """fc6 has 2 numbers and feeds the code. fc7 has 4 and feeds the classes, whose prototypes are its first axes."""
    fc6, fc7 = (WithinClassWhitening(WeightedParts([2, 4], weights)) for weights in ([1, 0], [0, 1]))
    head = HdshHead(fc7, fc6, num_bits, bit_threshold, "abc", 2, "adaptive", 0.01, has_hierarchy=False)
    head.requires_grad_(False).prototypes.copy_(5 * torch.eye(3, 4))
    return head


@pytest.mark.parametrize(("bit_threshold", "bits"), [("mean", [0, 0, 1]), ("fixed", [0, 1, 1])])
def test_bits_by_hand(bit_threshold, bits):
    head = make_head(bit_threshold=bit_threshold)
    head.hasher.weight.zero_()[:, 0] = torch.tensor([0.4, 0.55, 0.9]).logit()
    head.hasher.bias.zero_()
    signature = head.signatures(torch.tensor([[7.0, 0, 1, 1, 1, 1]]))
    assert np.unpackbits(signature.bits, count=3, bitorder="little").tolist() == bits
    assert signature.bytes_per_image == 1 + 2 * 4


def test_a_signature_keeps_the_likeliest_classes():
    signature = make_head().signatures(torch.tensor([[1.0, 0, 0, 0.6, 0.64, 0.48]]))
    assert signature.classes.tolist() == [[2, 1]]
    top = 1 / (1 + math.exp(-30 * 0.04))
    assert signature.probabilities[0] == pytest.approx([top, 1 - top], abs=1e-3)


@pytest.mark.parametrize(("num_bits", "share"), [(12, 1), (36, 1), (576, 0.5)])
def test_confidence_falls_with_doubt_with_novelty_and_with_a_longer_code(num_bits, share):
    fc7 = torch.tensor([[1, 0, 0, 0], [1, 1, 0, 0], [0.35, 0, 0, (1 - 0.35**2) ** 0.5], [-1, -1, -1, 0]])
    confidence = make_head(num_bits).signatures(torch.cat([torch.ones(4, 2), fc7], dim=1)).confidence
    assert confidence == pytest.approx(share * np.array([1, 0.5, 0.5, 0]), abs=1e-3)
