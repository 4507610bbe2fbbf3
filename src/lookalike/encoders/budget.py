"""A bound on what building a stored encoder may allocate, so that a damaged description cannot take all memory."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.rand, torch.randn, torch.arange}
_SPARE_NUMBERS = 20_000_000  # for a classifier that is built and then dropped
_NUMBERS_A_TENSOR = 5000  # so that endless small layers end too


class Budget(TorchFunctionMode):
    """Within it, this thread can make tensors of a few times the `stored` numbers."""

    def __init__(self, stored: int) -> None:
        super().__init__()
        self.left = 3 * stored + _SPARE_NUMBERS

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _FACTORIES:
            self.left -= function(*args, **(kwargs or {}) | {"device": "meta"}).numel() + _NUMBERS_A_TENSOR
            if self.left < 0:
                raise ValueError("it describes a larger model than it holds")
        return function(*args, **kwargs or {})
