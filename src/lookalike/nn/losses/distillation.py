"""Teaching a student which images its teacher finds alike (Passalis and Tefas, 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

TEMPERATURE = 0.1


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """The divergence between their softmaxes over each image's cosines to the batch's others. Sizes may differ."""
    itself = torch.eye(len(student), dtype=torch.bool, device=student.device)
    given, wanted = (
        (normalize(rows) @ normalize(rows).T / temperature).masked_fill(itself, -1e4).log_softmax(dim=1)
        for rows in (student, teacher)
    )
    return kl_div(given, wanted, reduction="batchmean", log_target=True)
