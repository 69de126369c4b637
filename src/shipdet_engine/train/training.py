"""Labelled scenes in, checkpoint out."""

import copy
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shipdet_engine.errors import ModelError, SceneError, SettingsError
from shipdet_engine.models.checkpoint import as_safetensors
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.storage import check_folder, sha256
from shipdet_engine.train.crops import CropSampler
from shipdet_engine.train.folder import BEST, LAST, RunFolder
from shipdet_engine.train.loop import Trainer
from shipdet_engine.train.mining import sweep
from shipdet_engine.train.options import SCENE_LISTS, TrainOptions
from shipdet_engine.train.pieces import LONGEST_SIDE
from shipdet_engine.train.preparation import check_memory, course_of, data_of, network_of
from shipdet_engine.train.scenes import Cloud
from shipdet_engine.train.validation import validate, validation_sample

SAVE_EVERY_SECONDS = 60
# Crops are far richer in ships than scenes are, so the best threshold is seldom the trained one.
THRESHOLDS = (0.0, *(sign * step / 2 for step in range(1, 13) for sign in (1, -1)))
CURVE = ("touched", "false_alarms", "empty_alarms", "merit")


@dataclass(frozen=True)
class Step:
    number: int
    loss: float | None  # None for the starting checkpoint
    scores: dict[str, Any] | None  # where it was validated


class Training:
    """Making one checks the data, and picks up a run that `output` already holds."""

    def __init__(self, options: TrainOptions, output: Path, warn: Callable[[str], None]) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        network = network_of(options, warn)
        pieces, held_out = data_of(options, network, warn)
        course = course_of(options, network, pieces)
        if self.device == "cpu":  # a GPU says when it is full, but Linux just kills the process
            check_memory(network, course.phases)
        clouds = [read_cloud(path) for path in options.clouds]
        self._sample = validation_sample(held_out, options.seed, network.crop_step or network.tile)
        if not any(piece.ships.any() for piece in self._sample):
            raise SceneError(f"{held_out[0].image}: no ship to validate on; use --validate")

        sampler = course.recipe.sampler(pieces, clouds, options.seed, course.steps)
        self.trainer, self.steps = Trainer(network, course, sampler, self.device), course.steps
        self._fine_tuning = bool(options.start) and not course.span[0]
        self._checks = {
            math.ceil(self.steps * (n + 1) / options.checks) for n in range(options.checks)
        }
        self._sweeps = set() if course.recipe.as_published else self._checks.copy()
        if options.start and self._sweeps:
            self._sweeps.add(0)
        # Not paths or bytes, so that a run can move to another machine, and a file be mended.
        files = [(p.image.name, p.shape) for p in (*pieces, *held_out)]
        named = {name: [path.name for path in getattr(options, name)] for name in SCENE_LISTS}
        run = asdict(options) | named | {"data": sha256(json.dumps(files).encode())}
        run |= {
            "validate": len(held_out),
            "start": options.start and sha256(as_safetensors(network)),
        }
        self.pieces = len(pieces), len(held_out)
        check_folder(output)
        self.folder = RunFolder(output, run)
        if state := self.folder.saved_state():
            self.trainer.restore(state)
        else:
            self.folder.save(self.trainer.state())

    @property
    def best(self) -> dict[str, Any] | None:
        history = self.folder.history
        return max(history, key=lambda scores: scores.get("merit", scores["iou"]), default=None)

    def __iter__(self) -> Iterator[Step]:
        try:
            yield from self._steps()
        except torch.cuda.OutOfMemoryError:
            raise SettingsError("the GPU is out of memory; lower --batch or --crop") from None

    def _steps(self) -> Iterator[Step]:
        trainer, saved_at = self.trainer, time.monotonic()
        # A starting checkpoint competes too, so the best is never worse than it.
        if self._fine_tuning and trainer.steps_done == 0 and not self.folder.history:
            first, files = self._validate()
            self.folder.save(trainer.state(), files)
            yield Step(0, None, first)
        while trainer.steps_done < self.steps:
            if trainer.steps_done in self._sweeps:
                self._sweep()
            loss = trainer.step()
            if not math.isfinite(loss):
                cause = f"the loss is {loss} at step {trainer.steps_done}; lower --rate"
                raise ModelError(f"{self.folder.path}: {cause}")
            scores, files = self._validate() if trainer.steps_done in self._checks else (None, {})
            if scores or time.monotonic() > saved_at + SAVE_EVERY_SECONDS:
                self.folder.save(trainer.state(), files)
                saved_at = time.monotonic()
            yield Step(trainer.steps_done, loss, scores)

    def _sweep(self) -> None:
        trainer, step = self.trainer, self.trainer.steps_done
        assert isinstance(trainer.sampler, CropSampler)
        torch.manual_seed(step)
        scenes, rng = (
            trainer.sampler.scenes(step),
            np.random.default_rng([trainer.course.seed, step, 1]),
        )
        trainer.sampler.mistakes.extend(sweep(trainer.network.eval(), scenes, rng, self.device))

    def _validate(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The scores, and the checkpoints to write. The best one's threshold is made 0.5."""
        network = copy.deepcopy(self.trainer.network)
        thresholds = THRESHOLDS[:1] if self.trainer.course.recipe.as_published else THRESHOLDS
        curve = validate(network, self._sample, thresholds, self.device)
        threshold = max(curve, key=lambda each: curve[each]["merit"])
        scores = {"step": self.trainer.steps_done, "shift": -threshold, **curve[threshold]}
        scores["curve"] = [[-each, *map(curve[each].get, CURVE)] for each in sorted(curve)]
        self.folder.history.append(scores)
        files = {LAST: as_safetensors(network)}
        assert network.head.bias is not None
        network.head.bias.data -= threshold
        return scores, files | ({BEST: as_safetensors(network)} if self.best is scores else {})


def read_cloud(path: Path) -> Cloud:
    with closing(open_scene(path, band=1)) as scene:
        strip = scene.source.read(0, min(LONGEST_SIDE, scene.source.shape[0]))
    pixels = np.where(strip.valid is None or strip.valid, strip.pixels, 0)
    return Cloud(pixels[:, :LONGEST_SIDE].astype(np.float32))
