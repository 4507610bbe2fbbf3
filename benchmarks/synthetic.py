"""Signatures by the million, drawn to match a few statistics of a trained model's.

    python benchmarks/synthetic.py FILE.npz

prints those statistics for real signatures. The file holds the arrays of `Codes` (bits, classes,
probabilities, bit_weights, confidence), each image's `labels`, and `seen`: whether its class was in training.
"""

import argparse
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pprint import pprint

import numpy as np

from lookalike.search import Codes

IMAGENET_SIZE = 1_281_167
QUANTILES = np.linspace(0, 1, 11)
# The i-th principal variance goes as i to minus this. Fitted on 128 of dinov2_small's, on a part of Caltech-101.
VARIANCE_DECAY = 0.8


@dataclass(frozen=True)
class ClassHead:
    """What the class head says about one kind of image."""

    top_probability: tuple[float, ...]  # deciles, from least to greatest
    confidence: tuple[float, ...]  # deciles
    runners_up: tuple[float, ...]  # each further class's mean share of what the top class leaves


@dataclass(frozen=True)
class Statistics:
    seen: ClassHead
    unseen: ClassHead
    within_class: float  # mean share of differing bits
    between_classes: float
    bit_weights: tuple[float, ...]  # the shares of a query's bits that weigh 0, 1, 2 and 3


# Measured on HDSH with dinov2_small and 256 bits, on a part of Caltech-101.
TRAINED = Statistics(
    seen=ClassHead(
        top_probability=(0.164, 0.958, 0.99, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0),
        confidence=(0.03, 0.539, 0.597, 0.611, 0.612, 0.612, 0.612, 0.612, 0.612, 0.612, 0.612),
        runners_up=(0.784,),
    ),
    unseen=ClassHead(
        top_probability=(0.085, 0.237, 0.309, 0.416, 0.553, 0.702, 0.854, 0.934, 0.993, 1.0, 1.0),
        confidence=(0.009, 0.044, 0.064, 0.097, 0.154, 0.213, 0.301, 0.403, 0.549, 0.612, 0.612),
        runners_up=(0.301,),
    ),
    within_class=0.279,
    between_classes=0.503,
    bit_weights=(0.321, 0.478, 0.18, 0.022),
)


class Model:
    """Stands in for a trained encoder: a code is its class's centre with some bits flipped at random."""

    def __init__(self, statistics: Statistics, num_bits: int, num_classes: int, seed: int = 0) -> None:
        self.statistics, self.num_bits, self.num_classes = statistics, num_bits, num_classes
        self.rng = np.random.default_rng(seed)
        self._flip = _flip_rate(statistics.within_class)
        between_centres = (statistics.between_classes - statistics.within_class) / (1 - 2 * self._flip) ** 2
        # The second half of the centres belongs to the unseen classes.
        self._centres = self._flips(1, 0.5) ^ self._flips(2 * num_classes, _flip_rate(between_centres))

    def gallery(self, size: int) -> tuple[Codes, np.ndarray]:
        """Stored signatures of seen classes in random order, and their labels."""
        labels = self.rng.integers(self.num_classes, size=size)
        classes, probabilities, _ = self._classify(labels, self.statistics.seen)
        return Codes(self._encode(labels), self.num_bits, classes, probabilities), labels

    def queries(self, size: int, *, seen: bool = True) -> tuple[Codes, np.ndarray]:
        labels = self.rng.integers(self.num_classes, size=size) + (0 if seen else self.num_classes)
        head = self.statistics.seen if seen else self.statistics.unseen
        classes, probabilities, confidence = self._classify(labels, head)
        shares = np.array(self.statistics.bit_weights)
        weights = self.rng.choice(len(shares), (size, self.num_bits), p=shares / shares.sum())
        packed = np.packbits(np.stack([weights & 1, weights >> 1], axis=1), axis=-1, bitorder="little")
        return Codes(self._encode(labels), self.num_bits, classes, probabilities, packed, confidence), labels

    def embeddings(self, labels: np.ndarray, dim: int) -> np.ndarray:
        """Unit float32 (N, dim), as after a PCA and a random rotation: a class's Gaussian centre, plus noise."""
        centres, axes = _embedding_space(2 * self.num_classes, dim)
        cosine = math.cos(math.pi * self.statistics.within_class)  # at which random hyperplanes part so many bits
        noise = self.rng.standard_normal((len(labels), dim), np.float32)
        vectors = (cosine**0.5 * centres[labels] + (1 - cosine) ** 0.5 * noise) @ axes
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _flips(self, size: int, rate: float) -> np.ndarray:
        chosen = self.rng.integers(256, size=(size, self.num_bits), dtype=np.uint8) < round(256 * rate)
        return np.packbits(chosen, axis=1, bitorder="little")

    def _encode(self, labels: np.ndarray) -> np.ndarray:
        bits = self._centres[labels]
        for part in np.array_split(bits, len(bits) // 10_000 + 1):
            part ^= self._flips(len(part), self._flip)
        return bits

    def _classify(self, labels: np.ndarray, head: ClassHead) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        places = 1 + len(head.runners_up)
        # Steps that together stay short of a full turn keep a row's classes distinct.
        steps = self.rng.integers(1, self.num_classes // places, (len(labels), places), np.uint16)
        steps[:, 0] = labels
        sureness = self.rng.random(len(labels))
        top = np.interp(sureness, QUANTILES, head.top_probability).astype(np.float32)[:, None]
        others = np.minimum((1 - top) * np.array(head.runners_up, np.float32), top)
        return (
            steps.cumsum(axis=1, dtype=np.uint16) % self.num_classes,
            np.hstack([top, others]).astype(np.float16),
            np.interp(sureness, QUANTILES, head.confidence).astype(np.float32),
        )


@cache
def _embedding_space(num_centres: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    axes = np.arange(1, dim + 1)[:, None] ** (-VARIANCE_DECAY / 2) * np.linalg.qr(rng.normal(size=(dim, dim))).Q
    return rng.standard_normal((num_centres, dim), np.float32), axes.astype(np.float32)


def _flip_rate(distance: float) -> float:
    """The rate of flips that leaves two copies of a code this far apart."""
    return (1 - max(1 - 2 * distance, 0) ** 0.5) / 2


def measure(path: Path) -> Statistics:
    """The statistics of the real signatures in a file."""
    with np.load(path) as file:
        real = dict(file)

    def rounded(values: np.ndarray) -> tuple[float, ...]:
        return tuple(round(float(value), 3) for value in values)

    def class_head(rows: np.ndarray) -> ClassHead:
        probabilities = -np.sort(-real["probabilities"][rows].astype(np.float64))
        top = probabilities[:, 0]
        return ClassHead(
            top_probability=rounded(np.quantile(top, QUANTILES)),
            confidence=rounded(np.quantile(real["confidence"][rows], QUANTILES)),
            runners_up=rounded(probabilities[:, 1:].sum(axis=0) / (1 - top).sum()),
        )

    first, second = np.random.default_rng(0).integers(len(real["bits"]), size=(2, 1_000_000))
    distances = np.bitwise_count(real["bits"][first] ^ real["bits"][second]).mean(axis=1) / 8
    same_class = real["labels"][first] == real["labels"][second]
    low, high = np.unpackbits(real["bit_weights"], axis=-1).transpose(1, 0, 2)
    return Statistics(
        seen=class_head(real["seen"].astype(bool)),
        unseen=class_head(~real["seen"].astype(bool)),
        within_class=round(float(distances[same_class & (first != second)].mean()), 3),
        between_classes=round(float(distances[~same_class].mean()), 3),
        bit_weights=rounded(np.bincount((low + 2 * high).ravel(), minlength=4) / low.size),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    pprint(measure(parser.parse_args().file), width=110, compact=True)
