"""The heads that the methods' authors train, for `model.head`."""

from torch import nn


def csq_head(in_features: int, out_features: int) -> nn.Module:
    """Three linear layers (Yuan et al., 2020). Their last tanh is part of `CSQLoss`."""
    first, second = (nn.Linear(in_features, in_features) for _ in range(2))
    return nn.Sequential(first, nn.ReLU(), nn.Dropout(0.5), second, nn.ReLU(), nn.Linear(in_features, out_features))


def proxy_anchor_head(in_features: int, out_features: int) -> nn.Module:
    """One random linear layer (Kim et al., 2020). It has no bias, which is negligible in their code."""
    layer = nn.Linear(in_features, out_features, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer
