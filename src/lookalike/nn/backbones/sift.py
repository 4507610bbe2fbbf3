"""SIFT (Lowe, 2004) from OpenCV, as a backbone with one stage and no weights."""

from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lookalike.errors import LookalikeError, require_count, require_switch
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import Activations, Backbone

SIZE = 128


class SiftBackbone(Backbone):
    """Its map is (batch, 128, max_keypoints, 1): one column for each keypoint, and zeros after the last.

    `root_sift` takes the square root of each L1-normalised descriptor (Arandjelović and Zisserman, 2012).
    """

    has_maps = False

    def __init__(self, name: str, preprocessing: Preprocessing, max_keypoints: int, root_sift: bool) -> None:
        super().__init__(name, preprocessing)
        require_count("backbone.max_keypoints", max_keypoints, most=20_000)
        _opencv()
        self.max_keypoints = max_keypoints
        self.root_sift = root_sift
        self.network = nn.Identity()

    @classmethod
    def create(
        cls, image_size: int = 512, max_keypoints: int = 1000, root_sift: bool = True, resize: str = "squash"
    ) -> Self:
        require_switch("backbone.root_sift", root_sift)
        preprocessing = Preprocessing(image_size, (0, 0, 0), (1, 1, 1), "bicubic", resize)
        return cls("sift", preprocessing, max_keypoints, root_sift)

    def detect(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The strongest keypoints of a (height, width, 3) picture: their (x, y), and their descriptors."""
        cv2 = _opencv()
        # A low contrast threshold keeps keypoints in hazy and dark photos; the strongest are kept anyway.
        sift = cv2.SIFT_create(nfeatures=self.max_keypoints, contrastThreshold=0.01)
        keypoints, descriptors = sift.detectAndCompute(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None)
        if not keypoints:
            return np.zeros((0, 2), np.float32), np.zeros((0, SIZE), np.float32)
        order = sorted(
            range(len(keypoints)), key=lambda i: (-keypoints[i].response, keypoints[i].pt, keypoints[i].angle)
        )
        order = order[: self.max_keypoints]
        if self.root_sift:
            descriptors = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
        return cv2.KeyPoint_convert(keypoints)[order], descriptors[order]

    def forward(self, images: Tensor) -> Activations:
        pictures = images.permute(0, 2, 3, 1).to("cpu", torch.uint8).contiguous().numpy()
        columns = torch.zeros(len(images), SIZE, self.max_keypoints, 1)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for of_image, (_, descriptors) in zip(columns, threads.map(self.detect, pictures), strict=True):
                of_image[:, : len(descriptors), 0] = torch.from_numpy(descriptors).T
        no_layer = torch.empty(len(images), 0, device=images.device)
        return Activations([columns.to(images.device)], (no_layer, no_layer))

    def stage_ends(self) -> list[nn.Module]:
        return []


def _opencv() -> ModuleType:
    try:
        import cv2
    except ImportError:
        raise LookalikeError("SIFT needs OpenCV: pip install opencv-python-headless") from None
    return cv2
