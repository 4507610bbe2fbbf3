"""Losses on relaxed codes (batch, num_bits), whose signs become the bits."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss, normalize, one_hot


def similarity_loss(codes: Tensor, features: Tensor) -> Tensor:
    """Two codes should be as alike as the features that they stand for."""
    codes, features = normalize(codes), normalize(features)
    return mse_loss(codes @ codes.T, features @ features.T)


def csq_loss(logits: Tensor, centres: Tensor, quantisation_weight: float) -> Tensor:
    """Central similarity (Yuan et al., 2020). The code is tanh(logits); `centres` has each image's own."""
    central = binary_cross_entropy_with_logits(2 * logits, (centres + 1) / 2)  # (tanh x + 1) / 2 = sigmoid 2x
    return central + quantisation_weight * (torch.tanh(logits).abs() - 1).square().mean()


def orthohash_loss(codes: Tensor, centres: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Cross-entropy on the cosines to all (classes, num_bits) centres, with a margin (Hoe et al., 2021)."""
    cosines = normalize(codes) @ normalize(centres).T
    return cross_entropy(math.sqrt(codes.shape[1]) * (cosines - margin * one_hot(labels, len(centres))), labels)
