"""The two ways to train: the MTU-Net paper's, and a default that learns far more for its time."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from shipdet_engine.models.network import Network
from shipdet_engine.train.crops import CropSampler
from shipdet_engine.train.muon import MuonAdamW
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import Cloud
from shipdet_engine.train.tiles import TileSampler

Sampler = CropSampler | TileSampler
PAPER_EPOCHS, PAPER_BATCH = 1500, 8
CROP_STEPS, CROP_PIXELS = 16_000, 1 << 16
DECAY = 0.7  # the share of the steps over which the rate falls to nothing
RARE = -4  # the logit that a new network starts from


@dataclass(frozen=True)
class Phase:
    until: float  # share of the steps
    side: int
    batch: int
    settling: bool = False  # BatchNorm's statistics are frozen, and narrow halos are taught


@dataclass(frozen=True)
class Recipe:
    loss: str
    rate: float
    warm_up: float  # share of the steps
    schedule: Callable[[float], float]  # from the share of the steps done to that of the rate
    as_published: bool  # else it uses the network's training hooks, clips, and tunes the threshold
    initialise: Callable[[Network], None]
    optimiser: Callable[[Network], torch.optim.Optimizer]  # each group's `share` scales the rate
    phases: Callable[[Network], list[Phase]]
    sampler: Callable[[list[Piece], list[Cloud], int, int], Sampler]  # then the seed and steps
    steps: Callable[[list[Piece], Phase], int]


@torch.no_grad()
def _quiet_start(network: Network) -> None:
    network.initialise()
    assert network.head.bias is not None
    network.head.bias.fill_(RARE)


def _xavier(network: Network) -> None:
    for module in network.modules():
        if isinstance(module, (nn.Conv1d, nn.Conv2d)):
            nn.init.xavier_normal_(module.weight)


def _muon(network: Network) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        groups[network.rate_of(name), 0.05 if parameter.ndim > 1 else 0.0].append(parameter)
    settings = [
        {"params": members, "share": share, "weight_decay": decay}
        for (share, decay), members in groups.items()
    ]
    return MuonAdamW(settings, betas=(0.9, 0.99), fused=True)


def _growing_crops(network: Network) -> list[Phase]:
    """Small crops learn fastest, but are mostly border. Large ones wean the network off it."""
    if network.crop_step is None:
        return [Phase(1, network.tile, max(4, CROP_PIXELS // network.tile**2))]
    return [
        Phase(0.45, 64, 8),
        Phase(0.75, 80, 6),
        Phase(0.95, 112, 3, True),
        Phase(1, 160, 2, True),
    ]


RECIPES = {
    "default": Recipe(
        loss="entropy-iou",
        rate=2e-3,
        warm_up=0.02,
        schedule=lambda done: min(1, (1 - done) / DECAY),
        as_published=False,
        initialise=_quiet_start,
        optimiser=_muon,
        phases=_growing_crops,
        sampler=CropSampler,
        steps=lambda pieces, phase: CROP_STEPS,
    ),
    "paper": Recipe(
        loss="focal-iou",
        rate=0.05,
        warm_up=0,
        schedule=lambda done: (1 + math.cos(math.pi * done)) / 2,
        as_published=True,
        initialise=_xavier,
        optimiser=lambda net: torch.optim.Adagrad([{"params": net.parameters(), "share": 1}]),
        phases=lambda network: [Phase(1, network.tile, PAPER_BATCH)],
        sampler=lambda pieces, clouds, seed, steps: TileSampler(pieces, seed),
        steps=lambda pieces, phase: math.ceil(
            PAPER_EPOCHS * len(TileSampler(pieces, 0).epoch(phase.side)) / phase.batch
        ),
    ),
}
