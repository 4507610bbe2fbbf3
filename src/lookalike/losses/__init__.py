"""One loss a file. Each is a module called as `loss(embeddings, labels)`, as in pytorch-metric-learning.

A hashing loss gets (batch, num_bits) real values, whose signs become the code. Labels are (batch,) classes or
(batch, classes) multi-hot rows.
"""

from lookalike.losses.classifiers import CosineClassifierLoss, LinearClassifierLoss
from lookalike.losses.csq import CSQLoss
from lookalike.losses.dpsh import DPSHLoss
from lookalike.losses.dtsh import DTSHLoss
from lookalike.losses.greedyhash import GreedyHashLoss
from lookalike.losses.hashnet import HashNetLoss
from lookalike.losses.hyp2 import HyP2Loss
from lookalike.losses.orthohash import OrthoHashLoss
from lookalike.losses.similarity import SimilarityLoss

__all__ = [
    "CSQLoss",
    "CosineClassifierLoss",
    "DPSHLoss",
    "DTSHLoss",
    "GreedyHashLoss",
    "HashNetLoss",
    "HyP2Loss",
    "LinearClassifierLoss",
    "OrthoHashLoss",
    "SimilarityLoss",
]
