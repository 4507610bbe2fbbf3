"""Scoring float descriptors on a GPU."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from lookalike.search import Descriptors, Gallery, Placement, Signatures

_SCORES_AT_ONCE = 2**24  # with their sorting, about 0.7 GB
_NUMBERS_AT_ONCE = 2**24  # of the gallery, in float64


def fits_on(device: torch.device, gallery: Signatures) -> bool:
    if device.type != "cuda" or not isinstance(gallery, Descriptors):
        return False
    unused = (
        torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    )
    return gallery.vectors.nbytes + 64 * _SCORES_AT_ONCE < unused


class DeviceGallery(Gallery):
    """Locates targets by sorting each query's scores on a device. They are float64 sums rounded to float32, as ever."""

    def __init__(self, descriptors: Signatures, device: torch.device, threads: int) -> None:
        super().__init__(descriptors, threads=threads)
        self.device = device

    def locate(self, queries: Signatures, targets: Iterable[np.ndarray]) -> Iterator[Placement]:
        assert isinstance(queries, Descriptors) and isinstance(self.signatures, Descriptors)
        self._check(queries)
        vectors, remaining = torch.from_numpy(self.signatures.vectors).to(self.device), iter(targets)
        blocks = vectors.split(max(_NUMBERS_AT_ONCE // vectors.shape[1], 1))
        step = max(_SCORES_AT_ONCE // len(self), 1)
        for start in range(0, len(queries), step):
            chunk = torch.tensor(queries.vectors[start : start + step], dtype=torch.float64, device=self.device)
            scores = torch.cat([(chunk @ block.double().T).float() for block in blocks], dim=1)
            yield from _placements(scores, list(islice(remaining, len(chunk))))


def _placements(scores: Tensor, targets: list[np.ndarray]) -> Iterator[Placement]:
    padded = np.zeros((len(targets), max(map(len, targets))), np.int64)
    for row, positions in zip(padded, targets, strict=True):
        row[: len(positions)] = positions
    wanted = torch.from_numpy(padded).to(scores.device)
    costs = 0 - scores  # which, unlike a minus sign, gives both zeros one sign
    ordered, order = costs.sort(dim=1, stable=True)
    places = torch.arange(order.shape[1], device=order.device).expand_as(order)
    ranks = torch.empty_like(order).scatter_(1, order, places).gather(1, wanted)
    starts, ends = (torch.searchsorted(ordered, costs.gather(1, wanted), right=right) for right in (False, True))
    found = torch.stack([ranks, starts, ends - starts], dim=1).cpu().numpy()
    return (Placement(*arrays[:, : len(positions)]) for arrays, positions in zip(found, targets, strict=True))
