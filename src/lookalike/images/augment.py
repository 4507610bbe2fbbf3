"""Random changes to training images: to a PIL image, or to a whole batch on its device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lookalike.errors import LookalikeError, require_switch

Augmentation = Callable[[Image.Image], Any]

_CROP_SHARES, _WIDEST_CROP = (0.35, 1.0), 4 / 3
_JITTER = {"brightness": 0.2, "contrast": 0.2, "saturation": 0.1}
_LUMA = (0.299, 0.587, 0.114)


class LightAugmentation:
    """A random crop, a flip and slight changes of colour."""

    def __init__(self, size: int, interpolation: Any = Image.Resampling.BILINEAR) -> None:
        from torchvision.transforms import v2

        self.size = size
        self._on_picture = _after_crop_and_flip(v2.ColorJitter(**_JITTER), size, interpolation)

    def __call__(self, picture: Image.Image) -> Any:
        return self._on_picture(picture)

    @staticmethod
    def draw(count: int, seed: int) -> Tensor:
        """(count, 9): each image's crop and flip as an affine map, and its three factors of colour."""
        area, ratio, x, y, flip, *colour = torch.rand(8, count, generator=torch.Generator().manual_seed(seed))
        least, most = _CROP_SHARES
        side, stretch = (least + area * (most - least)).sqrt(), _WIDEST_CROP ** (ratio - 0.5)
        width, height, zero = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1), torch.zeros(count)
        across = [torch.where(flip < 0.5, width, -width), zero, (2 * x - 1) * (1 - width)]
        down = [zero, height, (2 * y - 1) * (1 - height)]
        factors = [1 + (2 * draw - 1) * reach for draw, reach in zip(colour, _JITTER.values(), strict=True)]
        return torch.stack([*across, *down, *factors], dim=1)

    def on_batch(self, images: Tensor, draws: Tensor) -> Tensor:
        """From uint8 squares of any size to floats of (batch, 3, size, size), both from 0 to 255."""
        with torch.autocast(images.device.type, enabled=False):  # half precision cannot name every pixel
            grid = affine_grid(draws[:, :6].reshape(-1, 2, 3), [len(images), 3, self.size, self.size], False)
            pixels = grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
        brightness, contrast, saturation = draws[:, 6:].T[:, :, None, None, None]
        pixels = (pixels * brightness).clamp(max=255)
        grey = torch.stack([share * pixels[:, channel] for channel, share in enumerate(_LUMA)]).sum(dim=0)[:, None]
        return grey.mean(dim=(2, 3), keepdim=True).lerp(grey.lerp(pixels, saturation), contrast).clamp(0, 255)


def crop_and_flip(size: int, interpolation: Any, squashed: bool = False) -> Augmentation:
    """As most papers train: a crop of 8% to all of the picture, which may be `squashed` to a square first."""
    from torchvision.transforms import v2

    require_switch("augmentation.squashed", squashed)
    first = [v2.Resize([round(size * 8 / 7)] * 2, interpolation)] if squashed else []
    return v2.Compose([*first, v2.RandomResizedCrop(size, interpolation=interpolation), v2.RandomHorizontalFlip()])


def rand_augmentation(size: int, interpolation: Any, num_ops: int = 2, magnitude: int = 9) -> Augmentation:
    """A random crop and a flip, and then RandAugment (Cubuk et al., 2020)."""
    from torchvision.transforms import v2

    return _after_crop_and_flip(v2.RandAugment(num_ops, magnitude), size, interpolation)


def _after_crop_and_flip(last: Augmentation, size: int, interpolation: Any) -> Augmentation:
    from torchvision.transforms import v2

    crop = v2.RandomResizedCrop(size, scale=_CROP_SHARES, interpolation=interpolation)
    return v2.Compose([crop, v2.RandomHorizontalFlip(), last])


def augment(pictures: Sequence[Image.Image], augmentation: Augmentation, seed: int) -> list[Image.Image]:
    with _seeded(seed):  # and not on threads, whose order would change the random draws
        changed = list(map(augmentation, pictures))
    if not all(isinstance(picture, Image.Image) for picture in changed):
        raise LookalikeError(
            f"The augmentation gives a {type(changed[0]).__name__}, not a PIL image. "
            "Leave ToTensor and Normalize out of it: they come afterwards."
        )
    return changed


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """torchvision draws from torch's own generator, so that is seeded, and put back as it was."""
    before = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(before)
