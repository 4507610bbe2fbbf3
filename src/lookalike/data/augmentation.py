"""Random changes to training images. Each function gives a transform from a PIL image to another."""

from collections.abc import Callable
from typing import Any

from PIL import Image

Augmentation = Callable[[Image.Image], Any]

_CROP_SHARES = (0.35, 1.0)


def light_augmentation(size: int, interpolation: Any) -> Augmentation:
    """A random crop, a flip and slight changes of colour."""
    from torchvision.transforms import v2

    return _after_crop_and_flip(v2.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.1), size, interpolation)


def rand_augmentation(size: int, interpolation: Any, num_ops: int = 2, magnitude: int = 9) -> Augmentation:
    """A random crop and a flip, and then RandAugment (Cubuk et al., 2020)."""
    from torchvision.transforms import v2

    return _after_crop_and_flip(v2.RandAugment(num_ops, magnitude), size, interpolation)


def _after_crop_and_flip(last: Augmentation, size: int, interpolation: Any) -> Augmentation:
    from torchvision.transforms import v2

    crop = v2.RandomResizedCrop(size, scale=_CROP_SHARES, interpolation=interpolation)
    return v2.Compose([crop, v2.RandomHorizontalFlip(), last])
