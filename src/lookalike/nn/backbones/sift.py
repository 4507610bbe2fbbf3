"""SIFT (Lowe, 2004) from OpenCV, as a backbone with one stage and no weights."""

from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lookalike.errors import require_count, require_switch
from lookalike.images.keypoints import SIFT_SIZE, opencv, sift
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import Activations, Backbone


class SiftBackbone(Backbone):
    """SIFT descriptors as a (batch, 128, max_keypoints, 1) map, with zeros after the last keypoint."""

    has_maps = False

    def __init__(self, name: str, preprocessing: Preprocessing, max_keypoints: int, root_sift: bool) -> None:
        super().__init__(name, preprocessing)
        require_count("backbone.max_keypoints", max_keypoints, most=20_000)
        opencv()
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
        """The strongest keypoints of a (height, width, 3) image: their (x, y), and their descriptors."""
        return sift(picture, self.max_keypoints, self.root_sift)

    def forward(self, images: Tensor) -> Activations:
        pictures = images.permute(0, 2, 3, 1).to("cpu", torch.uint8).contiguous().numpy()
        columns = torch.zeros(len(images), SIFT_SIZE, self.max_keypoints, 1)
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for of_image, (_, descriptors) in zip(columns, threads.map(self.detect, pictures), strict=True):
                of_image[:, : len(descriptors), 0] = torch.from_numpy(descriptors).T
        no_layer = torch.empty(len(images), 0, device=images.device)
        return Activations([columns.to(images.device)], (no_layer, no_layer))

    def stage_ends(self) -> list[nn.Module]:
        return []
