"""A raster file as a source of grey pixels and their validity, however it was saved."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from shipdet_engine.engine.source import BandChoice, as_strip, check_scene
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.scene.blocks import BlockRows
from shipdet_engine.scene.opening import GDAL_ERRORS, first_cause, gdal_settings

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
BYTES_PER_READ = 256 << 20


class Raster:
    """`nodata` adds to the file's own. `access` wraps each read, and `convert` follows it."""

    on_gpu = False

    def __init__(
        self,
        name: str,
        dataset: Any,
        band: int | str | None = None,
        nodata: float | None = None,
        access: Callable[[], AbstractContextManager[None]] | None = None,
        convert: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self.name, self._dataset, self._convert = name, dataset, convert
        self._access = access or partial(_local_access, name)
        self.shape: tuple[int, int] = dataset.shape
        self._inspect(band)
        values = {dataset.nodatavals[self._indexes[0] - 1], nodata}
        self._nodata = [value for value in values if value is not None and math.isfinite(value)]
        self._read_from(0, self.shape[1])

    def within(self, left: int, right: int) -> "Raster":
        """The same scene with only those columns fetched and decoded. The rest are nodata."""
        narrow = copy.copy(self)
        narrow._read_from(left, right)
        return narrow

    def read(self, top: int, bottom: int) -> Strip:
        # Many bands are compared a few rows at a time.
        step = max(1, BYTES_PER_READ // (8 * self.shape[1] * len(self._indexes)))
        with self._access():
            parts = [self._read(row, min(row + step, bottom)) for row in range(top, bottom, step)]
        pixels, valid = parts[0]
        if len(parts) > 1:
            pixels = np.concatenate([part[0] for part in parts])
            valid = None if valid is None else np.concatenate([part[1] for part in parts])
        if any(self._unread):
            valid = np.ones(pixels.shape, bool) if valid is None else valid
            pixels, valid = (np.pad(layer, ((0, 0), self._unread)) for layer in (pixels, valid))
        return as_strip(pixels, valid)

    def _inspect(self, band: int | str | None) -> None:
        dataset = self._dataset
        check_scene(self.name, self.shape, dataset.count, np.dtype(dataset.dtypes[0]))
        roles = dataset.colorinterp
        has_alpha = dataset.count > 1 and roles[-1] == ColorInterp.alpha
        self._alpha = dataset.count if has_alpha else None
        labels = [
            description or (role.name if role in COLOURS else None)
            for description, role in zip(_descriptions(dataset), roles, strict=True)
        ]
        self._bands = BandChoice(self.name, labels[: dataset.count - has_alpha], band)
        self._indexes = [index + 1 for index in self._bands.indices]

        first = self._indexes[0]
        # GDAL would decode the pixels again to make a mask of the nodata value or the alpha band.
        flags = dataset.mask_flag_enums[first - 1]
        by_value = flags == [MaskFlags.nodata]
        by_alpha = MaskFlags.alpha in flags and has_alpha
        self._masked = not (MaskFlags.all_valid in flags or by_value or by_alpha)
        self._inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self._bits = int(dataset.tags(first, ns="IMAGE_STRUCTURE").get("NBITS", 0))
        self._palette = None
        if roles[first - 1] == ColorInterp.palette and not self._inverted:
            self._palette = np.array(list(dataset.colormap(first).values()), np.uint8)

    def _read_from(self, left: int, right: int) -> None:
        dataset, first = self._dataset, self._indexes[0]
        self._unread = left, self.shape[1] - right

        def layer(read: Callable[..., Any], indexes: list[int], dtype: str) -> BlockRows:
            def fetch(top: int, into: np.ndarray) -> None:
                read(indexes, window=Window(left, top, right - left, into.shape[1]), out=into)

            shape = len(indexes), self.shape[0], right - left
            return BlockRows(fetch, shape, np.dtype(dtype), dataset.block_shapes[first - 1][0])

        # Bands of one type are read together, as they may share their blocks.
        indexes = self._indexes + ([self._alpha] if self._alpha else [])
        runs = groupby(indexes, lambda index: dataset.dtypes[index - 1])
        self._layers = [layer(dataset.read, list(run), dtype) for dtype, run in runs]
        self._mask = layer(dataset.read_masks, [first], "uint8") if self._masked else None

    def _read(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray | None]:
        stack = [band for layer in self._layers for band in layer.read(top, bottom)]
        tests = [stack.pop() != 0] if self._alpha else []
        pixels = self._bands.only(stack)
        tests += [_differs(pixels, value) for value in self._nodata]
        if self._mask:
            tests.append(self._mask.read(top, bottom)[0] != 0)
        if self._palette is not None and not self._palette[:, 3].all():
            tests.append(self._palette[:, 3].take(pixels, mode="clip") != 0)
        valid = reduce(np.logical_and, tests) if tests else None
        return self._convert(self._as_grey(pixels, valid)), valid

    def _as_grey(self, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        if self._palette is not None:
            coloured = np.ptp(self._palette[:, :3], axis=1) > 0
            if (
                coloured.any()
                and coloured.take(pixels if valid is None else pixels[valid], mode="clip").any()
            ):
                raise SceneError(f"{self.name}: its palette is in colour, so it has no grey levels")
            return self._palette[:, 0].take(pixels, mode="clip")
        if self._inverted and pixels.dtype.kind == "u":
            pixels = (2 ** (self._bits or 8 * pixels.itemsize) - 1) - pixels
        elif self._inverted:
            pixels = -pixels.astype(np.float32)
        if 0 < self._bits < 8:
            pixels = np.round(pixels * (255 / (2**self._bits - 1))).astype(np.uint8)
        return pixels


@contextmanager
def _local_access(name: str) -> Iterator[None]:
    try:
        with gdal_settings():
            yield
    except GDAL_ERRORS as error:
        raise SceneError(f"{name}: truncated or corrupt: {first_cause(error)}") from None


def _differs(pixels: np.ndarray, nodata: float) -> np.ndarray:
    if pixels.dtype.kind != "f":  # against a float, every pixel would be converted first
        return pixels != (int(nodata) if nodata == int(nodata) else nodata)
    slack = abs(nodata) * 2e-6 if abs(nodata) > 1e30 else abs(nodata) * 2e-7  # it was kept as text
    with np.errstate(over="ignore"):
        return (pixels < nodata - slack) | (pixels > nodata + slack)


def _descriptions(dataset: Any) -> tuple[str | None, ...]:
    try:
        return dataset.descriptions
    except UnicodeDecodeError:  # the bands can still be chosen by number
        return (None,) * dataset.count
