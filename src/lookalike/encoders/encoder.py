"""From images to signatures."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lookalike.encoders.extractor import Extractor
from lookalike.errors import LookalikeError
from lookalike.search import Rule, Signatures
from lookalike.search.outputs import from_outputs


class Head(nn.Module):
    """The second half of an encoder: from features to signatures. It holds all that was fitted."""

    class_names: Sequence[str] = ()
    weighted_bits = False  # whether a query's surer bits count more

    def forward(self, features: Tensor) -> Tensor:
        """(batch, size) embeddings: a descriptor, or the real values whose signs are a code."""
        raise NotImplementedError

    def descriptors(self, features: Tensor) -> Tensor:
        """(batch, size) unit vectors that rank by dot product: what a quantiser compresses."""
        return normalize(self(features), dim=-1)

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        """All that a search needs of a query, named as `from_outputs` reads it. An ONNX file ends in these."""
        raise NotImplementedError

    def signatures(self, features: Tensor) -> Signatures:
        return self._packed(self.outputs(features))

    def _packed(self, outputs: Mapping[str, Tensor]) -> Signatures:
        arrays = {name: output.cpu().numpy() for name, output in outputs.items()}
        return from_outputs(arrays, self.weighted_bits, len(self.class_names))

    @property
    def rule(self) -> Rule:
        return Rule("adaptive" if self.weighted_bits else "hash")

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

    def forward(self, images: Tensor) -> Tensor:
        """Embeddings of (batch, 3, size, size) images, with values from 0 to 255."""
        return self.embeddings(self.extractor(images))

    @torch.no_grad()
    def encode(self, images: Tensor) -> Signatures:
        return self.signatures(self.extractor(images))

    def blank_image(self) -> Tensor:
        """A batch of one, to learn the size of what the encoder gives."""
        side = self.extractor.backbone.preprocessing.image_size
        return torch.zeros(1, 3, side, side, device=next(self.parameters(), torch.empty(0)).device)

    def embeddings(self, features: Tensor) -> Tensor:
        """The head works in float32, so that mixed precision in training does not change a ranking."""
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    @torch.no_grad()
    def signatures(self, features: Tensor) -> Signatures:
        if not features.isfinite().all():  # their signs would still make a code
            raise LookalikeError(
                "The backbone gives values that are not finite. If it was fine-tuned, it has diverged: "
                "lower model.backbone_learning_rate. Under trainer.precision=16-mixed, take bf16-mixed."
            )
        with torch.autocast(features.device.type, enabled=False):
            return self.head.signatures(features)
