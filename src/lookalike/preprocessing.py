"""What a network expects of its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lookalike.errors import require_choice, require_count

if TYPE_CHECKING:
    from torch import Tensor

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_IMAGE_SIZE = 4096


@dataclass(frozen=True)
class Preprocessing:
    """What a set of weights expects, and how a picture is made square: `squash`, `crop` or `pad`."""

    image_size: int
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    interpolation: str = "bilinear"
    resize: str = "squash"

    def __post_init__(self) -> None:
        require_count("backbone.image_size", self.image_size, least=16, most=MAX_IMAGE_SIZE)
        require_choice("backbone.resize", self.resize, ("squash", "crop", "pad"))
        require_choice("the interpolation", self.interpolation, ("nearest", "bilinear", "bicubic", "lanczos"))

    def normalise(self, images: "Tensor") -> "Tensor":
        """From values of 0 to 255 to what the network takes."""
        mean, std = self._moments(images)
        return (images / 255 - mean) / std

    def restore(self, pixels: "Tensor") -> "Tensor":
        """The inverse of `normalise`."""
        mean, std = self._moments(pixels)
        return 255 * (pixels * std + mean)

    def _moments(self, images: "Tensor") -> "Tensor":
        import torch  # a search through ONNX Runtime does without it

        return torch.tensor([self.mean, self.std], device=images.device)[:, :, None, None]
