"""The hybrid proxy-pair loss, HyP² (Xu et al., ACM Multimedia 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.nn.losses.targets import mean_where, multi_hot
from lookalike.relevance import relevant


class HyP2Loss(nn.Module):
    """Draws an image to a learnt proxy of each of its labels, and pushes it from the others (Xu et al., 2022).

    Proxies alone let images with several labels meet, although they share none. So such pairs are pushed apart too.

    Args:
        threshold: cosines below this are left alone. The authors take it from a table of the best linear codes.
        pair_weight: the paper's beta.

    Example:
        ```python
        model = DeepHashing(num_bits=48, loss=HyP2Loss)
        ```
    """

    def __init__(self, num_classes: int, num_bits: int, threshold: float = 0.0, pair_weight: float = 0.5) -> None:
        super().__init__()
        self.threshold = threshold
        self.pair_weight = pair_weight
        self.proxies = nn.Parameter(normalize(torch.randn(num_classes, num_bits)))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        codes, own = normalize(embeddings), multi_hot(labels, len(self.proxies)).bool()
        cosines, several = codes @ normalize(self.proxies).T, own.sum(dim=1) > 1
        proxies = mean_where(1 - cosines, own) + mean_where((cosines - self.threshold).relu(), ~own)
        strangers = several[:, None] & several & ~relevant(labels, labels)
        return proxies + self.pair_weight * mean_where((codes @ codes.T - self.threshold).relu(), strangers)
