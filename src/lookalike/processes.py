"""The tensors that the processes of one run send each other. A single process gets its argument back."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from lookalike.ranks import from_all_ranks, world_size

_BYTES_AT_ONCE = 64_000_000


def joined_rows(parts: Sequence[Tensor]) -> Tensor:
    """The parts of all processes as one tensor, all on the CPU. A process may have none, unlike in torchmetrics.

    NCCL sends from GPU memory, of which this takes 64 MB at most.
    """
    if world_size() == 1:
        return torch.cat(list(parts))
    own = (sum(map(len, parts)), parts[0].shape[1:], parts[0].dtype) if parts else None
    layouts = from_all_ranks(own)
    _, shape, dtype = next(layout for layout in layouts if layout)
    counts = [layout[0] if layout else 0 for layout in layouts]
    whole = torch.empty(sum(counts), *shape, dtype=dtype)
    device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
    for rank, rows in enumerate(whole.split(counts)):
        if rank == distributed.get_rank() and parts:
            torch.cat(list(parts), out=rows)
        for chunk in rows.view(-1).view(torch.uint8).split(_BYTES_AT_ONCE) if rows.numel() else ():
            sent = chunk.to(device)
            distributed.broadcast(sent, rank)
            chunk.copy_(sent)
    return whole


def joined_arrays(parts: Sequence[np.ndarray]) -> np.ndarray:
    return joined_rows([torch.from_numpy(part) for part in parts]).numpy()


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


def mean_over_ranks(tensor: Tensor) -> Tensor:
    if (count := world_size()) == 1:
        return tensor
    total = tensor.clone()
    distributed.all_reduce(total)
    return total / count


def from_first_rank(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """The first process's values of these tensors. With several processes, they come on the CPU."""
    if world_size() == 1:
        return tensors
    message = [{name: tensor.cpu() for name, tensor in tensors.items()}]
    distributed.broadcast_object_list(message)
    return message[0]
