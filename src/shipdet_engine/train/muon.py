"""The Muon optimiser, for convolutions. PyTorch's own takes only matrices, and works in bf16."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds take any singular value to near 1


class Muon(torch.optim.Optimizer):
    """Steps along the momentum's nearest orthogonal matrix, so that rare features learn too."""

    def __init__(self, weights: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__(weights, {"lr": rate, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                ahead = weight.grad.lerp(mean.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                change = orthogonal(ahead.flatten(1)).view(weight.shape) + group["decay"] * weight
                weight.sub_(change, alpha=group["lr"])


def orthogonal(matrix: Tensor) -> Tensor:
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-12), QUINTIC
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
