"""What the processes of one run tell each other. With a single process, each function gives its argument back."""

from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

Value = TypeVar("Value")


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def from_all_ranks(value: Value) -> list[Value]:
    """As objects: torchmetrics' gathering needs a tensor of one type on every process, and one may have no image."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def whole_batch(rows: Tensor) -> Tensor:
    """The equally long batches of all processes, joined. A loss on it has the gradient that one process would get.

    Each process can follow the gradient into its own rows only, and DDP then takes the mean over the
    processes where their sum is wanted. So the own rows' gradient is scaled up.
    """
    if (count := world_size()) == 1:
        return rows
    parts = [torch.empty_like(rows, memory_format=torch.contiguous_format) for _ in range(count)]
    distributed.all_gather(parts, rows.detach().contiguous())
    if rows.requires_grad:
        parts[distributed.get_rank()] = rows.detach() + count * (rows - rows.detach())
    return torch.cat(parts)
