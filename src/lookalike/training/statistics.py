"""Statistics that are accumulated batch by batch."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Moments(Metric):
    """The count, sum and summed outer products of vectors, in float64. That is all that PCA needs."""

    full_state_update = False
    count: Tensor
    total: Tensor
    outer_products: Tensor

    def __init__(self, size: int, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        for name, shape in {"count": (), "total": (size,), "outer_products": (size, size)}.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, vectors: Tensor) -> None:
        vectors = vectors.flatten(0, -2).to(self.total.device).double()
        self.count += len(vectors)
        self.total += vectors.sum(dim=0)
        self.outer_products += vectors.T @ vectors

    def compute(self) -> tuple[int, Tensor, Tensor]:
        return int(self.count), self.total.cpu(), self.outer_products.cpu()


class ClassMeans(Metric):
    """The mean vector of each class. An image counts towards each of its labels, and an unlabelled one towards none."""

    full_state_update = False
    counts: Tensor
    totals: Tensor

    def __init__(
        self, num_classes: int, size: int, sync_on_compute: bool = True, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.add_state("counts", torch.zeros(num_classes), dist_reduce_fx="sum")
        self.add_state("totals", torch.zeros(num_classes, size, dtype=dtype), dist_reduce_fx="sum")

    def update(self, vectors: Tensor, labels: Tensor) -> None:
        rows, *columns = (labels >= 0 if labels.ndim == 1 else labels).nonzero(as_tuple=True)
        classes = columns[0] if columns else labels[rows]
        self.counts.index_add_(0, classes, torch.ones_like(classes, dtype=self.counts.dtype))
        self.totals.index_add_(0, classes, vectors[rows].to(self.totals.dtype))

    def compute(self) -> Tensor:
        return self.totals / self.counts.clamp(min=1)[:, None]


class Streak:
    """Counts the longest run of steps in which a condition held, without ever waiting for the device.

    On a GPU the count is copied to the host in the background, so it may lag a few steps behind.
    """

    def __init__(self) -> None:
        self._current: Tensor | int = 0
        self._longest: Tensor | None = None
        self._on_host = torch.zeros((), dtype=torch.int64)

    def count(self, holds: Tensor) -> int:
        """Adds a step, and returns the longest run so far."""
        self._current = current = holds * (self._current + 1)
        if self._longest is None:
            self._longest, self._on_host = current, torch.zeros((), dtype=torch.int64, pin_memory=holds.is_cuda)
        self._longest = self._longest.maximum(current)
        return int(self._on_host.copy_(self._longest, non_blocking=holds.is_cuda))
