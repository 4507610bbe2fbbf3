"""This process's place among those of one run, and small values from the others. It imports no torch."""

import sys
from typing import Any, TypeVar

Value = TypeVar("Value")


def _distributed() -> Any:
    """torch.distributed, if its processes have been started."""
    module: Any = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def world_size() -> int:
    return distributed.get_world_size() if (distributed := _distributed()) else 1


def own_share(count: int) -> slice:
    """This process's part of `count` items. The parts follow each other in the order of the ranks."""
    size = world_size()
    rank = _distributed().get_rank() if size > 1 else 0
    return slice(count * rank // size, count * (rank + 1) // size)


def from_all_ranks(value: Value) -> list[Value]:
    """For small values: under NCCL their pickles all go through the GPU at once."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    _distributed().all_gather_object(values, value)
    return values
