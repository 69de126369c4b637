"""From `train`'s options to its network, its data and its course."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from shipdet_engine.bundled import WEIGHTS
from shipdet_engine.errors import SettingsError
from shipdet_engine.kernels.device import Host
from shipdet_engine.models.checkpoint import ARCHITECTURES, load_checkpoint
from shipdet_engine.models.network import Network
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.loop import Course, bytes_for_a_step
from shipdet_engine.train.options import BUNDLED, TrainOptions
from shipdet_engine.train.pieces import Piece, pieces_of, split_data
from shipdet_engine.train.recipes import RECIPES, Phase
from shipdet_engine.train.scenes import Kind

FINE_TUNING = 0.5  # of the recipe's rate


def data_of(
    options: TrainOptions, network: Network, warn: Callable[[str], None]
) -> tuple[list[Piece], list[Piece]]:
    """To train and to validate on."""
    settings, stretch = Settings(options.band, options.range), network.trained_for.stretch_8_bit

    def unmasked(paths: Sequence[Path], kind: Kind) -> list[Piece]:
        return [piece for path in paths for piece in pieces_of(path, None, settings, kind)]

    def scaled(pieces: list[Piece]) -> list[Piece]:
        return [replace(piece, stretch_8_bit=stretch) for piece in pieces]

    training, held_out = split_data(options.data, options.validate, settings, warn)
    training += unmasked(options.empty, "empty") + unmasked(options.land, "land")
    training += unmasked(options.unlabelled, "unlabelled")
    return scaled(training), scaled(held_out + unmasked(options.validate_empty, "empty"))


def network_of(options: TrainOptions, warn: Callable[[str], None]) -> Network:
    if options.start:
        start = load_checkpoint(WEIGHTS if options.start == BUNDLED else Path(options.start))
        if start.remark:
            warn(f"{start.file}: {start.remark}")
        # Its masks are about to follow other labels.
        start.network.trained_for = replace(start.network.trained_for, mask_excess=(0.0, 0.0))
        return start.network
    name = options.architecture or "mtunet"
    if name not in ARCHITECTURES:
        raise SettingsError(f"architecture {name}: must be one of {', '.join(ARCHITECTURES)}")
    kind = ARCHITECTURES[name]
    sizes = asdict(kind.layout_type())
    torch.manual_seed(options.seed)
    try:
        for key, _, text in (each.partition("=") for each in options.layout):
            numbers = tuple(map(int, text.split(",")))
            if key not in sizes or len(numbers) != np.size(sizes[key]):
                raise ValueError(f"{kind.title} has {sizes}")
            if not all(0 < number <= 1024 for number in numbers):
                raise ValueError("sizes must be 1 to 1024")
            sizes[key] = numbers if isinstance(sizes[key], tuple) else numbers[0]
        network = kind(kind.layout_type(**sizes))
    except ValueError as fault:
        raise SettingsError(f"layout {' '.join(options.layout)}: {fault}") from None
    RECIPES[options.recipe].initialise(network)
    return network


def course_of(options: TrainOptions, network: Network, pieces: list[Piece]) -> Course:
    recipe = RECIPES[options.recipe]
    rate = options.rate or recipe.rate * (FINE_TUNING if options.start else 1)
    recipe, phases = (
        replace(recipe, loss=options.loss or recipe.loss, rate=rate),
        recipe.phases(network),
    )
    if options.crop:
        step, tile = network.crop_step or network.tile, network.tile
        if options.crop % step or not min(2 * step, tile) <= options.crop <= tile:
            sides = (
                f"multiples of {step} from {2 * step} to {tile}" if step < tile else f"{tile} only"
            )
            raise SettingsError(f"crop {options.crop}: this {network.title} takes {sides}")
        phases = [Phase(1, options.crop, phases[0].batch)]
    if options.batch:
        scale = options.batch / phases[0].batch
        phases = [replace(phase, batch=max(1, round(scale * phase.batch))) for phase in phases]
    first, last = options.span
    steps = options.steps or math.ceil((last - first) * recipe.steps(pieces, phases[0]))
    return Course(recipe, phases, steps, options.seed, (first, last))


def check_memory(network: Network, phases: list[Phase]) -> None:
    largest = max(phases, key=lambda phase: phase.batch * phase.side**2)
    needed, free = bytes_for_a_step(network, largest), Host().free_memory()
    if 0 < free < needed:
        raise SettingsError(
            f"a batch of {largest.batch} at {largest.side} pixels needs {needed / 1e9:.0f} GB, and"
            f" {free / 1e9:.0f} GB are free; lower --batch or --crop"
        )
