"""Which images each process sees, batch by batch."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import Sampler

# A few dozen photos would otherwise give an epoch of one step, too few to learn from.
MIN_STEPS = 10


class Shard(Sampler[np.ndarray]):
    """One process's share of a pass in which every image is seen exactly once.

    All processes take the same number of steps. Those that run out get empty batches, not repeats.
    """

    def __init__(self, ids: np.ndarray, batch_size: int, rank: int = 0, world_size: int = 1) -> None:
        self.ids = ids[rank::world_size]
        self.batch_size = batch_size
        self.steps = math.ceil(len(ids) / (batch_size * world_size))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.ids[step * self.batch_size :][: self.batch_size] for step in range(self.steps))


class TrainingBatches(Sampler[np.ndarray]):
    """Draws groups evenly, and the images of a group in turn.

    With one group for each class this is class-balanced sampling; with a single group it is plain
    shuffling. All processes draw the same stream for an epoch, and each takes its own batches of it.
    """

    def __init__(
        self, groups: list[np.ndarray], batch_size: int, seed: int, rank: int = 0, world_size: int = 1
    ) -> None:
        self.groups = groups
        self.seed = seed
        self.rank = rank
        self.epoch = 0
        count = sum(map(len, groups))
        batch_size = min(batch_size, count)
        self.shape = (max(math.ceil(count / (batch_size * world_size)), MIN_STEPS), world_size, batch_size)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng([self.seed, self.epoch])
        # For augmentation and dropout: each process draws its own, and a resumed run what an unbroken one would.
        torch.manual_seed(int(random.integers(2**32)) + self.rank)
        draws = math.prod(self.shape)
        rounds = math.ceil(draws / len(self.groups))
        # A row is one round: the next image of every group.
        stream = np.stack([_shuffled_repeats(group, rounds, random) for group in self.groups], axis=1)
        return iter(random.permuted(stream, axis=1).ravel()[:draws].reshape(self.shape)[:, self.rank])


def _shuffled_repeats(group: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    repeats = np.tile(group, (math.ceil(length / len(group)), 1))
    return random.permuted(repeats, axis=1).ravel()[:length]
