"""Statistics that a pass over the images collects on each process, and that come out the same on all."""

from typing import Any, Generic, TypeVar

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor
from torchmetrics import Metric

Part = TypeVar("Part")


def from_all_ranks(value: Part) -> list[Part]:
    if not distributed.is_available() or not distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


class Moments(Metric):
    """Count, sum and outer products in float64: all that PCA needs, in memory that does not grow."""

    full_state_update = False
    count: Tensor
    total: Tensor
    outer_products: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name, shape in {"count": (), "total": (size,), "outer_products": (size, size)}.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, vectors: Tensor) -> None:
        vectors = vectors.flatten(0, -2).to(self.total.device).double()
        self.count += len(vectors)
        self.total += vectors.sum(dim=0)
        self.outer_products += vectors.T @ vectors

    def compute(self) -> tuple[int, Tensor, Tensor]:
        return int(self.count), self.total.cpu(), self.outer_products.cpu()


class Gathering(Metric, Generic[Part]):
    """Keeps one row for each image, to be gathered from all processes by id.

    The parts travel as objects: torchmetrics' own gathering needs every process to hold a tensor
    of the same type, and a process may have had no image at all.
    """

    full_state_update = False

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self._parts: list[tuple[np.ndarray, Part]] = []

    def update(self, ids: np.ndarray, rows: Part) -> None:
        self._parts.append((ids, rows))

    def reset(self) -> None:
        super().reset()
        self._parts = []

    def gather(self) -> tuple[np.ndarray, list[Part], np.ndarray]:
        """The distinct ids in order, the parts, and each id's row in the parts once they are joined."""
        parts = [part for of_rank in from_all_ranks(self._parts) for part in of_rank]
        ids, rows = np.unique(np.concatenate([ids for ids, _ in parts]), return_index=True)
        return ids, [part for _, part in parts], rows


class Rows(Gathering[Tensor]):
    def compute(self) -> Tensor:
        _, parts, rows = self.gather()
        return torch.cat(parts)[rows]
