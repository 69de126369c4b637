"""The Muon optimiser, for convolutions. PyTorch's own takes only matrices, and works in bf16."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, RATE_OVER_ADAMS = 0.95, 7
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
                change = _direction(weight, mean) + group["decay"] * weight
                weight.sub_(change, alpha=group["lr"])


class MuonAdamW(torch.optim.AdamW):
    """AdamW, but for the convolutions that Muon takes at little cost. It keeps AdamW's state."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in filter(_suits_muon, group["params"]):
                state = self.state[weight]
                state.setdefault("step", torch.zeros(()))
                mean = state.setdefault("exp_avg", torch.zeros_like(weight))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_direction(weight, mean), alpha=RATE_OVER_ADAMS * group["lr"])
                weight.grad = None
        super().step()


def _suits_muon(weight: Tensor) -> bool:
    return (
        weight.grad is not None
        and weight.shape[2:] == (3, 3)
        and weight.shape[1] > 3
        and 1 < len(weight) <= 128
    )


def _direction(weight: Tensor, mean: Tensor) -> Tensor:
    assert weight.grad is not None
    ahead = weight.grad.lerp(mean.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
    return orthogonal(ahead.flatten(1)).view(weight.shape)


def orthogonal(matrix: Tensor) -> Tensor:
    """The rounds work on the Gram matrix, which for a convolution is nine times smaller."""
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-12), QUINTIC
    gram = matrix @ matrix.T
    whole = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        turn = a * identity + b * gram + c * gram @ gram
        whole, gram = turn @ whole, turn @ gram @ turn
    return whole @ matrix
