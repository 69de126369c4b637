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
            rate = group["lr"]
            _descend(group["params"], self.state, rate, rate * group["decay"])


class MuonAdamW(torch.optim.AdamW):
    """AdamW, but for the convolutions that Muon takes at little cost. It keeps AdamW's state."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, rate = list(filter(_suits_muon, group["params"])), group["lr"]
            _descend(weights, self.state, RATE_OVER_ADAMS * rate, rate * group["weight_decay"])
            for weight in weights:
                weight.grad = None
        super().step()


def _suits_muon(weight: Tensor) -> bool:
    return (
        weight.grad is not None
        and weight.shape[2:] == (3, 3)
        and weight.shape[1] > 3
        and 1 < len(weight) <= 128
    )


def _descend(weights: list[Tensor], state: Any, rate: float, shrinkage: float) -> None:
    """Weights of one height go together, since a GPU's time goes by the number of launches."""
    for weight in weights:
        if not state[weight]:
            state[weight] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(weight)}
    for height in {len(weight) for weight in weights}:
        group = [weight for weight in weights if len(weight) == height]
        slopes: Any = [weight.grad for weight in group]
        means = [state[weight]["exp_avg"] for weight in group]
        torch._foreach_lerp_(means, slopes, 1 - MOMENTUM)
        ahead = torch._foreach_lerp(slopes, means, MOMENTUM)
        torch._foreach_mul_(group, 1 - shrinkage)
        for weight, change in zip(group, orthogonal([x.flatten(1) for x in ahead]), strict=True):
            weight.sub_(change.view(weight.shape), alpha=rate)


def orthogonal(matrices: list[Tensor]) -> list[Tensor]:
    """The rounds work on the Gram matrices, which for a convolution are nine times smaller."""
    gram, (a, b, c) = torch.stack([matrix @ matrix.T for matrix in matrices]), QUINTIC
    size = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    identity = torch.eye(gram.shape[1], device=gram.device)
    whole, gram = identity * size.rsqrt(), gram / size
    for _ in range(5):
        turn = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        whole, gram = turn @ whole, turn @ gram @ turn
    return [turn @ matrix for turn, matrix in zip(whole, matrices, strict=True)]
