"""Whether a network may run in 8 bits: it may, if some of the user's images then find the same hits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lookalike.export.onnx import Exporter
from lookalike.images.decode import ImageSource
from lookalike.index.encoding.choice import FEWEST_TO_MEASURE
from lookalike.index.encoding.networks import Network
from lookalike.nn.encoder import Encoder

LEAST_AGREEMENT = 0.99
MOST_TO_MEASURE = 256
LEAST_WEIGHTS = 2_000_000  # a smaller network takes less time than decoding an image does

_HITS = 3
_IMAGES_FOR_EACH_MEASURED = 16  # so that the check costs about a sixth of the job, or less


class ExtractorGraph(NamedTuple):
    """Its attributes but the first and the last are those of `EncoderFiles`."""

    content: bytes | None
    precision: str = "float32"
    agreement: float | None = None
    notes: Sequence[str] = ()


Sample = Callable[[int], Sequence[ImageSource]]  # so many of the user's images


def measuring_size(count: int) -> int:
    """How many of so many images to measure on. 0 if they are too few."""
    wanted = np.clip(count // _IMAGES_FOR_EACH_MEASURED, FEWEST_TO_MEASURE, MOST_TO_MEASURE)
    return int(wanted) if count >= FEWEST_TO_MEASURE else 0


def make_graph(encoder: Encoder, wanted: str, sample: Sample, count: int) -> ExtractorGraph:
    """The extractor in the `wanted` precision, which may be auto, for a job of `count` images."""
    exporter = Exporter(encoder, "")
    floats = exporter.extractor()
    if wanted == "int8":
        return ExtractorGraph(exporter.in_8_bits(floats), "int8")
    if wanted == "float32" or sum(weight.numel() for weight in encoder.extractor.parameters()) < LEAST_WEIGHTS:
        return ExtractorGraph(floats)
    sources = sample(measuring_size(count))
    if len(true := _descriptors(Network(encoder, floats), sources)) < FEWEST_TO_MEASURE // 2:
        return ExtractorGraph(floats, "")
    found = _descriptors(Network(encoder, integers := exporter.in_8_bits(floats)), sources)
    share = round(agreement(true, found), 4) if found.shape == true.shape else 0.0
    measured = f"On {len(true):,} of the photos, its hits in 8 bits are {share:.1%} as good as in float32"
    if share < LEAST_AGREEMENT:
        return ExtractorGraph(
            floats, "float32", share, [f"The network stays in float32. {measured}, which is too little."]
        )
    return ExtractorGraph(integers, "int8", share, [f"The network runs in int8. {measured}."])


def agreement(true: np.ndarray, found: np.ndarray) -> float:
    """How good the first hits by the `found` descriptors are, as the `true` ones judge them.

    Each image asks the others. It is 1 for the same hits and 0 for chance. Swapping two near-equals costs little.
    """
    scores, others = true @ true.T, ~np.eye(len(true), dtype=bool)
    leads = scores - scores.mean(axis=1, keepdims=True, where=others)

    def worth(ranking: np.ndarray) -> float:
        first = np.where(others, -ranking, np.inf).argsort(axis=1)[:, :_HITS]
        return float(np.take_along_axis(leads, first, axis=1).sum())

    return worth(found @ found.T) / best if (best := worth(scores)) > 0 else 1.0


@torch.no_grad()
def _descriptors(network: Network, sources: Sequence[ImageSource]) -> np.ndarray:
    parts = (part.values for part in network.features([sources], torch.device("cpu")) if part.values is not None)
    rows = [network.encoder.head.descriptors(torch.from_numpy(part)).numpy() for part in parts]
    return np.concatenate(rows) if rows else np.empty((0, 0))
