"""From images to signatures."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lookalike.encoders.extractor import Extractor
from lookalike.errors import LookalikeError
from lookalike.search import Rule, Signatures


class Head(nn.Module):
    """The second half of an encoder: from features to signatures. It holds all that was fitted."""

    class_names: Sequence[str] = ()

    def signatures(self, features: Tensor) -> Signatures:
        raise NotImplementedError

    @property
    def rule(self) -> Rule:
        return Rule()

    def rescore(self, scoring: str | None, threshold: float | None) -> None:
        """Rank by another rule from now on. None keeps a setting as it is."""
        if scoring is not None or threshold is not None:
            raise LookalikeError(
                "model.scoring and model.threshold are HDSH's, and this is another model. Leave them out."
            )


class Encoder(nn.Module):
    def __init__(self, extractor: Extractor, head: Head) -> None:
        super().__init__()
        self.extractor = extractor
        self.head = head

    @torch.no_grad()
    def encode(self, images: Tensor) -> Signatures:
        """`images` are (batch, 3, size, size), with values from 0 to 255."""
        return self.signatures(self.extractor(images))

    @torch.no_grad()
    def signatures(self, features: Tensor) -> Signatures:
        """Always in float32, so that mixed precision in training does not change a ranking."""
        with torch.autocast(features.device.type, enabled=False):
            return self.head.signatures(features)
