"""One training step after another, from any saved step."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shipdet_engine.models.network import Network
from shipdet_engine.train.crops import Crop
from shipdet_engine.train.halos import halo_disagreement
from shipdet_engine.train.losses import LOSSES, clear_of_ships, peak_loss
from shipdet_engine.train.recipes import Phase, Recipe, Sampler


@dataclass(frozen=True)
class Course:
    recipe: Recipe
    phases: list[Phase]
    steps: int
    seed: int
    span: tuple[float, float] = (0, 1)  # the part of the recipe that these steps cover

    def progress(self, step: int) -> float:
        return self.span[0] + (self.span[1] - self.span[0]) * step / self.steps

    def phase(self, step: int) -> Phase:
        return next(phase for phase in self.phases if self.progress(step) < phase.until)


class Trainer:
    def __init__(self, network: Network, course: Course, sampler: Sampler, device: str) -> None:
        self.network, self.course, self.device, self.steps_done = network, course, device, 0
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.sampler, self._optimiser = sampler, course.recipe.optimiser(network)
        self._mixed = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
        wide = device == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.bfloat16 if wide else torch.float16
        self._scaler = torch.amp.GradScaler(device, enabled=not wide)

    def step(self) -> float:
        """Returns the loss."""
        course, network, step = self.course, self.network, self.steps_done
        recipe, progress, phase = course.recipe, course.progress(step), course.phase(step)
        rising = (step + 1) / max(1, recipe.warm_up * course.steps)
        for group in self._optimiser.param_groups:
            group["lr"] = recipe.rate * group["share"] * min(rising, recipe.schedule(progress))
        network.train(not phase.settling)
        torch.manual_seed(course.seed << 32 | step)

        crops = self.sampler.batch(step, phase.side, phase.batch)
        grey, classes = (
            torch.from_numpy(np.stack(layers))[:, None].to(self.device)
            for layers in ([crop.grey for crop in crops], [crop.classes for crop in crops])
        )
        with nullcontext() if recipe.as_published else network.constrained():
            logits = self._logits(grey)
            loss = LOSSES[recipe.loss](logits, classes)
            if not recipe.as_published:
                loss = loss + peak_loss(logits, classes)
            if phase.settling:
                loss = loss + halo_disagreement(network, self._logits, grey, logits)
            self._descend(loss)
        self._mine_false_alarms(crops, logits.detach(), classes)
        self.steps_done += 1
        return loss.item()

    def state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"step": self.steps_done, "mistakes": list(self.sampler.mistakes)}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that moves between a CPU and a GPU may have no scaler
                part.load_state_dict(state[name])
        self.sampler.mistakes.extend(state["mistakes"])
        self.steps_done = state["step"]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimiser": self._optimiser, "scaler": self._scaler}

    def _logits(self, grey: Tensor) -> Tensor:
        network, plain = self.network, self.course.recipe.as_published
        # Older PyTorch would cache a weight that a hook had cast without its gradient.
        with torch.autocast(self.device, self._half, self._mixed, cache_enabled=False):
            return (network.logits if plain else network.crop_logits)(grey).float()

    def _descend(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        if not self.course.recipe.as_published:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _mine_false_alarms(self, crops: list[Crop], logits: Tensor, classes: Tensor) -> None:
        peaks, places = clear_of_ships(logits, classes).flatten(1).max(dim=1)
        side = logits.shape[-1]
        for crop, peak, place in zip(crops, peaks.tolist(), places.tolist(), strict=True):
            if crop.origin and peak > 0:
                row, col = divmod(place, side)
                self.sampler.mistakes.append(crop.origin.moved(row - side // 2, col - side // 2))


def bytes_for_a_step(network: Network, phase: Phase) -> int:
    """Those that the backward pass needs kept, in FP32. Nothing is computed to find out."""
    kept: dict[int, Tensor] = {}
    with (
        torch.device("meta"),
        torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(id(t), t), lambda t: t),
    ):
        type(network)(network.layout).logits(torch.empty(phase.batch, 1, phase.side, phase.side))
    return sum(tensor.nbytes for tensor in kept.values())
