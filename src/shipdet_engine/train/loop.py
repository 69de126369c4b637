"""Trains MTU-Net on crops for a set time."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shipdet_engine.models.mtunet import Attention, Block, MTUNet, TransformerBlock, normalise
from shipdet_engine.train.crops import Crop, CropSampler
from shipdet_engine.train.scenes import SHIP, UNSURE

PEAK_RATE = 2e-3
WARM_UP = 0.02
CONTEXT_RATE = 0.1  # of the rate: with no BatchNorm, the ViTs' weights would grow unchecked
LARGEST_SCORE = 100.0


@dataclass(frozen=True)
class Phase:
    until: float  # share of the whole time
    side: int
    batch: int
    frozen_statistics: bool = False


# Small crops learn fastest, but are mostly border. Large ones then wean the network off the border.
PHASES = (
    Phase(0.40, side=64, batch=16),
    Phase(0.72, side=96, batch=10),
    Phase(0.88, side=128, batch=8),
    Phase(1.00, side=224, batch=3, frozen_statistics=True),
)


def initialise(network: MTUNet) -> None:
    """Start with quiet residual and context branches, and with ships known to be rare."""
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, Block):
                module.bn2.weight.fill_(0.5)
            elif isinstance(module, Attention):
                module.qkv_layer.weight.mul_(0.2)
            elif isinstance(module, TransformerBlock):
                module.layer_norm2.weight.fill_(0.1)
        assert network.final.bias is not None
        network.final.bias.fill_(-4)


def loss_of(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy, which gets learning started, plus one minus the batch's soft IoU."""
    ship, counted = (classes == SHIP).float(), (classes != UNSURE).float()
    entropy = functional.binary_cross_entropy_with_logits(logits, ship, counted * (1 + ship))
    found = logits.sigmoid() * counted
    overlap = (found * ship).sum()
    return 5 * entropy + 1 - (overlap + 1) / (found.sum() + ship.sum() - overlap + 1)


def train(network: MTUNet, sampler: CropSampler, seconds: float) -> Iterator[float]:
    """Yields each step's loss."""
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(network)
    start = time.monotonic()
    while (done := (time.monotonic() - start) / seconds) < 1:
        phase = next(phase for phase in PHASES if done < phase.until)
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        network.train(not phase.frozen_statistics)

        crops = [sampler.draw(phase.side) for _ in range(phase.batch)]
        grey = torch.from_numpy(np.stack([crop.grey for crop in crops]))[:, None]
        classes = torch.from_numpy(np.stack([crop.classes for crop in crops]))[:, None]
        with _scores_capped(network):
            logits = _forward(network, grey)
            loss = loss_of(logits, classes)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()

        _mine_false_alarms(sampler, crops, logits.detach(), classes)
        yield loss.item()


def _optimiser(network: MTUNet) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for name, parameter in network.named_parameters():
        rate = PEAK_RATE * (CONTEXT_RATE if name.startswith("vit") else 1)
        groups[rate, 0.05 if parameter.ndim > 1 else 0.0].append(parameter)
    settings = [
        {"params": members, "peak": rate, "weight_decay": decay}
        for (rate, decay), members in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)


@contextmanager
def _scores_capped(network: MTUNet) -> Iterator[None]:
    """After a step, shrink Q and K wherever its attention scores passed the cap.

    Left alone, the scores reach a million within minutes, and the ViTs can never run in FP16.
    """
    peaks: dict[Attention, float] = {}

    @torch.no_grad()
    def note(attention: Attention, inputs: tuple[Tensor]) -> None:
        qkv = attention.qkv_layer(inputs[0])
        peaks[attention] = attention.scale * float((qkv[..., 0::3] @ qkv[..., 1::3].mT).abs().max())

    attentions = [module for module in network.modules() if isinstance(module, Attention)]
    hooks = [attention.register_forward_pre_hook(note) for attention in attentions]
    yield
    for hook in hooks:
        hook.remove()
    for attention, peak in peaks.items():
        if peak > LARGEST_SCORE:
            weight = attention.qkv_layer.weight.data
            weight[torch.arange(len(weight)) % 3 < 2] *= math.sqrt(LARGEST_SCORE / peak)


def _forward(network: MTUNet, grey: Tensor) -> Tensor:
    """Half the crops get the batch's mean context, since a crop's own is unlike a whole tile's."""
    maps = network.encode(normalise(grey).contiguous(memory_format=torch.channels_last))
    context = network.context(maps)
    replaced = torch.rand(len(grey), 1, 1, 1) < 0.5
    context = torch.where(replaced, context.mean(dim=(0, 2, 3), keepdim=True), context)
    return network.decode(maps, context.contiguous(memory_format=torch.channels_last))


def _mine_false_alarms(
    sampler: CropSampler, crops: list[Crop], logits: Tensor, classes: Tensor
) -> None:
    excused = functional.max_pool2d((classes >= SHIP).float(), 7, stride=1, padding=3) > 0
    peaks, places = logits.masked_fill(excused, -math.inf).flatten(1).max(dim=1)
    for crop, peak, place in zip(crops, peaks.tolist(), places.tolist(), strict=True):
        if peak > 0:
            sampler.remember_false_alarm(crop, *divmod(place, len(crop.grey)))
