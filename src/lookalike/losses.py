"""One loss a file. Each is a module called as `loss(embeddings, labels)`, as in pytorch-metric-learning.

A hashing loss gets (batch, num_bits) real values, whose signs become the code. Labels are (batch,) classes or
(batch, classes) multi-hot rows.
"""

from lookalike.nn.losses.classifiers import CosineClassifierLoss, LinearClassifierLoss
from lookalike.nn.losses.csq import CSQLoss
from lookalike.nn.losses.dpsh import DPSHLoss
from lookalike.nn.losses.dtsh import DTSHLoss
from lookalike.nn.losses.greedyhash import GreedyHashLoss
from lookalike.nn.losses.hashnet import HashNetLoss
from lookalike.nn.losses.hyp2 import HyP2Loss
from lookalike.nn.losses.mining import MultiSimilarityMiner
from lookalike.nn.losses.orthohash import OrthoHashLoss
from lookalike.nn.losses.similarity import SimilarityLoss

__all__ = [
    "CSQLoss",
    "CosineClassifierLoss",
    "DPSHLoss",
    "DTSHLoss",
    "GreedyHashLoss",
    "HashNetLoss",
    "HyP2Loss",
    "LinearClassifierLoss",
    "MultiSimilarityMiner",
    "OrthoHashLoss",
    "SimilarityLoss",
]
