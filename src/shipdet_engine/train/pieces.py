"""Labelled data as pieces that are read when needed, so that memory does not grow with the set."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from shipdet_engine.data.labelled import Pair, find_pairs
from shipdet_engine.data.masks import shape_of
from shipdet_engine.data.splits import splits_of
from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Strip
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.scenes import Kind

LONGEST_SIDE = 2048
HELD_OUT_EVERY = 10


@dataclass(frozen=True)
class Pixels:
    grey: np.ndarray
    ships: np.ndarray
    stretched: bool
    rejected: np.ndarray | None = None  # by a review, as are the undecided
    undecided: np.ndarray | None = None


@dataclass(frozen=True)
class Piece:
    """Only a labelled piece has a `pair`."""

    image: Path
    pair: Pair | None
    rows: slice
    cols: slice
    settings: Settings
    kind: Kind = "labelled"
    stretch_8_bit: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.cols.stop - self.cols.start

    @property
    def origin(self) -> str:
        """NUDT-SIRST-Sea's patches overlap, and are named SCENE-ROW-COLUMN."""
        if self.pair and self.pair.is_patch:
            return str(self.image.with_name(re.sub(r"-\d+-\d+$", "", self.image.stem)))
        return self.pair.origin if self.pair else str(self.image)

    def read(self) -> Pixels:
        band = self.settings.band
        with closing(open_scene(self.pair.scene(band) if self.pair else self.image, band)) as scene:
            strip = scene.source.read(self.rows.start, self.rows.stop)
        valid = None if strip.valid is None else strip.valid[:, self.cols]
        low, high = self.settings.range or (None, None)
        scaling = Scaling(low, high, self.stretch_8_bit)
        scaling = scaling.for_type(strip.pixels.dtype)
        grey = grey_levels(Host(), Strip(strip.pixels[:, self.cols], valid), scaling)
        if not (pair := self.pair):
            return Pixels(grey, np.zeros(self.shape, bool), scaling.low is None)
        ships, rejected, undecided = (
            layer(self.rows)[:, self.cols] & (valid is None or valid)
            for layer in (pair.truth, pair.rejected, pair.undecided)
        )
        return Pixels(grey, ships, scaling.low is None, rejected, undecided)


def pieces_of(
    image: Path, pair: Pair | None, settings: Settings, kind: Kind = "labelled"
) -> list[Piece]:
    def cuts(length: int) -> list[slice]:
        count = -(-length // LONGEST_SIDE)
        return [slice(*ends) for ends in pairwise(i * length // count for i in range(count + 1))]

    places = product(*map(cuts, shape_of(image, settings.band)))
    return [Piece(image, pair, rows, cols, settings, kind) for rows, cols in places]


def split_data(
    data: Sequence[Path], validate: Sequence[Path], settings: Settings, warn: Callable[[str], None]
) -> tuple[list[Piece], list[Piece]]:
    """Pieces to train and to validate on. A set's test list is never used unless it is named."""

    def listed(path: Path, split: str | None) -> list[Piece]:
        pieces = []
        for pair in find_pairs([path], split, settings.band):
            if cause := pair.misfit(settings.band):
                warn(cause)
            else:
                pieces += pieces_of(pair.image, pair, settings)
        return pieces

    training = [p for path in data for p in listed(path, "train" if splits_of(path) else None)]
    if not training:
        raise SceneError(f"{data[0]}: holds no image with a mask that fits it")
    validation = [
        piece
        for path in validate or [path for path in data if "val" in splits_of(path)]
        for piece in listed(path, "val" if "val" in splits_of(path) else None)
    ]
    if not validation and not validate:
        origins = sorted({piece.origin for piece in training})
        held = set(origins[1::HELD_OUT_EVERY])
        validation = [p for p in training if p.origin in held] or training[1::HELD_OUT_EVERY]
    taken = {(p.image.resolve(), p.rows.start, p.cols.start) for p in validation}
    training = [p for p in training if (p.image.resolve(), p.rows.start, p.cols.start) not in taken]
    if not training or not validation:
        cause = "too little to both train and validate on; give other scenes as --validate"
        raise SceneError(f"{data[0]}: {cause}")
    return training, validation
