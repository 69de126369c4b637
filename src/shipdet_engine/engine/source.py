"""Where pixels come from, and arrays in host or GPU memory as one such source."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.device import PIXEL_TYPES, Array
from shipdet_engine.kernels.tiles import Strip

LONGEST_SIDE = 200_000
MOST_BANDS = 1024


class Source(Protocol):
    name: str
    shape: tuple[int, int]
    on_gpu: bool

    def read(self, top: int, bottom: int) -> Strip:
        """Those rows, in one of the kernels' pixel types, with NaN and infinity marked invalid."""


def check_scene(name: str, shape: tuple[int, int], bands: int, dtype: np.dtype) -> None:
    size = f"{shape[1]} x {shape[0]} pixels"
    if min(*shape, bands) < 1:
        raise SceneError(f"{name}: holds no pixels")
    if max(shape) > LONGEST_SIDE:
        raise SceneError(f"{name}: {size} is past the limit of {LONGEST_SIDE} a side")
    if bands > MOST_BANDS:
        raise SceneError(f"{name}: {bands} bands is past the limit of {MOST_BANDS}")
    if dtype.kind not in "buif":
        raise SceneError(f"{name}: its pixels are {dtype}, not real numbers")


def as_strip(pixels: Array, valid: Array | None, xp: Any = np) -> Strip:
    native = pixels.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        pixels = pixels.astype(native if native in PIXEL_TYPES else np.float32, copy=False)
    if pixels.dtype.kind == "f":
        valid = xp.isfinite(pixels) if valid is None else valid & xp.isfinite(pixels)
    return Strip(pixels, None if valid is None or valid.all() else valid)


def joined(strips: Sequence[Strip], xp: Any = np) -> Strip:
    """One below the other, in new memory."""
    pixels = xp.concatenate([strip.pixels for strip in strips])
    if all(strip.valid is None for strip in strips):
        return Strip(pixels)
    masks = [xp.ones(s.pixels.shape, np.bool_) if s.valid is None else s.valid for s in strips]
    return Strip(pixels, xp.concatenate(masks))


class BandChoice:
    """The bands to read: the one asked for, or else all, which must then be copies of one."""

    def __init__(self, scene: str, labels: Sequence[str | None], band: int | str | None) -> None:
        self.scene = scene
        self.listing = ", ".join(
            f"{number} ({label})" if label else str(number)
            for number, label in enumerate(labels, 1)
        )
        self.indices = list(range(len(labels)))
        if band is None:
            return
        wanted = str(band).casefold()
        by_number = [i for i in self.indices if str(i + 1) == wanted]
        self.indices = by_number or [
            i for i, label in enumerate(labels) if label and label.casefold() == wanted
        ]
        if len(self.indices) != 1:
            raise SceneError(f"{scene}: band {band} is not one of its bands: {self.listing}")

    def only(self, stack: Sequence[Array]) -> Array:
        first = stack[0]
        for other in stack[1:]:
            if ((other != first) & ((other == other) | (first == first))).any():  # NaN equals NaN
                raise SceneError(
                    f"{self.scene}: its bands differ; choose one with --band: {self.listing}"
                )
        return first


def as_array(array: Any) -> tuple[Array, Any]:
    """As an array of NumPy or CuPy, with that module."""
    if not hasattr(array, "__cuda_array_interface__"):
        return np.asanyarray(array), np
    import cupy

    array = cupy.asarray(array)
    # Not every producer names its stream, and ours do not wait for the default one.
    array.device.synchronize()
    return array, cupy


class ArraySource:
    """Rows x columns, with bands first or last if any. Masked and NaN pixels are nodata."""

    def __init__(self, array: Any, band: int | str | None = None, name: str = "array") -> None:
        self.name = name
        array, self.xp = as_array(array)
        self.on_gpu = self.xp is not np
        if array.ndim not in (2, 3):
            raise SceneError(f"{name}: shape {array.shape} is not rows x columns, with any bands")
        if array.ndim == 2:
            array = array[None]
        elif array.shape[2] < array.shape[0]:
            array = array.transpose(2, 0, 1)
        self.shape = array.shape[1:]
        check_scene(name, self.shape, len(array), array.dtype)
        self._array, self._bands = array, BandChoice(name, [None] * len(array), band)

    def read(self, top: int, bottom: int) -> Strip:
        pixels = self._bands.only([self._array[i, top:bottom] for i in self._bands.indices])
        if isinstance(pixels, np.ma.MaskedArray):
            return as_strip(pixels.data, ~np.ma.getmaskarray(pixels))
        return as_strip(pixels, None, self.xp)
