"""Which images each process sees, batch by batch.

The samplers share the images out themselves. They are DistributedSamplers so that Lightning does not do it again.
"""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler

from lookalike.data.truth import Task

# A few dozen photos would otherwise give an epoch of one step, too few to learn from.
MIN_STEPS = 10


def run_seed() -> int:
    """What Lightning's `seed_everything` was given. Unlike torch's own seed, it is the same on every process."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class Draw(NamedTuple):
    """A training batch, and the seed of its augmentation: a resumed run then draws what an unbroken one would."""

    ids: np.ndarray
    seed: int


class Shard(DistributedSampler[np.ndarray]):
    """One process's share of a pass in which every image is seen exactly once.

    All processes take the same number of steps. Those that run out get empty batches, not repeats.
    `task` is what the pass is for, if it is to be scored.
    """

    def __init__(
        self, ids: np.ndarray, batch_size: int, rank: int = 0, world_size: int = 1, task: Task | None = None
    ) -> None:
        super().__init__(ids, world_size, rank, shuffle=False)  # type: ignore[arg-type]
        self.ids = ids[rank::world_size]
        self.batch_size = batch_size
        self.steps = math.ceil(len(ids) / (batch_size * world_size))
        self.task = task

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.batch, range(self.steps))

    def batch(self, step: int) -> np.ndarray:
        return self.ids[step * self.batch_size :][: self.batch_size]


class TrainingBatches(DistributedSampler[Draw]):
    """Draws groups evenly, and the images of a group in turn, `in_a_row` at a time.

    With one group for each class this is class-balanced sampling; with a single group it is plain
    shuffling. All processes draw the same stream for an epoch, and each takes its own batches of it.
    With several `views`, a batch holds its images that many times over.
    """

    def __init__(
        self,
        groups: list[np.ndarray],
        batch_size: int,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
        in_a_row: int = 1,
        views: int = 1,
    ) -> None:
        super().__init__(groups, world_size, rank, seed=seed)  # type: ignore[arg-type]
        self.groups = groups
        self.in_a_row = in_a_row
        self.views = views
        count = sum(map(len, groups))
        batch_size = min(batch_size, math.ceil(count / in_a_row) * in_a_row)
        self.shape = (max(math.ceil(count / (batch_size * world_size)), MIN_STEPS), world_size, batch_size)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Draw]:
        random = np.random.default_rng([self.seed, self.epoch])
        first_seed = int(random.integers(2**32))
        stream = self.turns(random).ravel()[: math.prod(self.shape)]
        for step, ids in enumerate(stream.reshape(self.shape)[:, self.rank]):
            yield Draw(np.tile(ids, self.views), first_seed + step * self.num_replicas + self.rank)

    def turns(self, random: np.random.Generator) -> np.ndarray:
        """(turns, in_a_row): the epoch's images in their order. In each round every group has one turn."""
        draws, count = math.prod(self.shape), len(self.groups)
        rounds = math.ceil(draws / (count * self.in_a_row))
        turns = [_shuffled_repeats(group, rounds * self.in_a_row, random).reshape(rounds, -1) for group in self.groups]
        order = random.permuted(np.tile(np.arange(count), (rounds, 1)), axis=1)
        stream = np.stack(turns, axis=1)[np.arange(rounds)[:, None], order]
        return stream.reshape(-1, self.in_a_row)[: math.ceil(draws / self.in_a_row)]


def _shuffled_repeats(group: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    repeats = np.tile(group, (math.ceil(length / len(group)), 1))
    return random.permuted(repeats, axis=1).ravel()[:length]
