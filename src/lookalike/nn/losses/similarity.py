"""The loss of HDSH's hash head. It is this project's own."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize


class SimilarityLoss(nn.Module):
    """Two codes should be as alike as the features that they stand for. It needs no pairs of one class.

    Example:
        ```python
        model = HDSH(num_bits=64, loss=SimilarityLoss())
        ```
    """

    pairwise = False

    def forward(self, embeddings: Tensor, labels: Tensor, features: Tensor) -> Tensor:
        codes, features = normalize(embeddings), normalize(features)
        return mse_loss(codes @ codes.T, features @ features.T)
