"""Teaching a student which images its teacher finds alike (Passalis and Tefas, 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

TEMPERATURE = 0.1


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """Makes a student find the same images alike as its teacher: the divergence of their softmaxed cosines."""
    itself = torch.eye(len(student), dtype=torch.bool, device=student.device)
    given, wanted = (
        (normalize(rows) @ normalize(rows).T / temperature).masked_fill(itself, -1e4).log_softmax(dim=1)
        for rows in (student, teacher)
    )
    return kl_div(given, wanted, reduction="batchmean", log_target=True)
