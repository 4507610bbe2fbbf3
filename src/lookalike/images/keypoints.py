"""SIFT (Lowe, 2004), from OpenCV."""

from types import ModuleType

import numpy as np

from lookalike.errors import LookalikeError

SIFT_SIZE = 128


def sift(picture: np.ndarray, count: int, root: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The strongest keypoints of a (height, width, 3) picture: their (x, y), and their descriptors.

    `root` takes the square root of each L1-normalised descriptor (Arandjelović and Zisserman, 2012).
    """
    cv2 = opencv()
    # A low contrast threshold keeps keypoints in hazy and dark photos; the strongest are kept anyway.
    detector = cv2.SIFT_create(nfeatures=count, contrastThreshold=0.01)
    keypoints, descriptors = detector.detectAndCompute(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None)
    if not keypoints:
        return np.zeros((0, 2), np.float32), np.zeros((0, SIFT_SIZE), np.float32)
    order = sorted(range(len(keypoints)), key=lambda i: (-keypoints[i].response, keypoints[i].pt, keypoints[i].angle))
    if root:
        descriptors = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return cv2.KeyPoint_convert(keypoints)[order[:count]], descriptors[order[:count]]


def opencv() -> ModuleType:
    try:
        import cv2
    except ImportError:
        raise LookalikeError("SIFT needs OpenCV: pip install opencv-python-headless") from None
    return cv2
