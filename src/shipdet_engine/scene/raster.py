"""A raster file as a source of grey pixels and their validity, however it was saved."""

from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.windows import Window

from shipdet_engine.engine.source import BandChoice, as_strip, check_scene
from shipdet_engine.errors import SceneError
from shipdet_engine.kernels.tiles import Strip
from shipdet_engine.scene.acquisition import acquisition_time
from shipdet_engine.scene.georeference import Georeference
from shipdet_engine.scene.opening import first_cause, gdal_settings, open_dataset

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
BYTES_PER_READ = 256 << 20


class Raster:
    on_gpu = False

    def __init__(self, path: Path, band: int | str | None = None) -> None:
        self.name = str(path)
        with gdal_settings():
            self.files: list[Path] = []
            self._dataset = open_dataset(path, self.files)
            try:
                self._inspect(band)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._dataset.close()

    def read(self, top: int, bottom: int) -> Strip:
        # Many bands are compared a few rows at a time.
        step = max(1, BYTES_PER_READ // (8 * self.shape[1] * len(self._indexes)))
        try:
            with gdal_settings():
                parts = [
                    self._read(row, min(row + step, bottom)) for row in range(top, bottom, step)
                ]
        except RasterioError as error:
            raise SceneError(f"{self.name}: truncated or corrupt: {first_cause(error)}") from None
        if len(parts) == 1:
            return as_strip(*parts[0])
        pixels, valid = zip(*parts, strict=True)
        return as_strip(np.concatenate(pixels), None if valid[0] is None else np.concatenate(valid))

    def _inspect(self, band: int | str | None) -> None:
        dataset = self._dataset
        self.shape: tuple[int, int] = dataset.shape
        self.files.append(Path(dataset.name).with_suffix(".prj"))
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
        self._nodata = dataset.nodatavals[first - 1]
        self._masked = MaskFlags.all_valid not in dataset.mask_flag_enums[first - 1]
        self._inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        self._bits = int(dataset.tags(first, ns="IMAGE_STRUCTURE").get("NBITS", 0))
        self._palette = None
        if roles[first - 1] == ColorInterp.palette and not self._inverted:
            self._palette = np.array(list(dataset.colormap(first).values()), np.uint8)
        self.georeference = Georeference(dataset)
        self.acquired = acquisition_time(dataset)

    def _read(self, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray | None]:
        dataset, window = self._dataset, Window(0, top, self.shape[1], bottom - top)
        if len({dataset.dtypes[index - 1] for index in self._indexes}) > 1:
            stack = [dataset.read(index, window=window) for index in self._indexes]
        else:
            stack = dataset.read(self._indexes, window=window)
        pixels = self._bands.only(stack)

        # GDAL's mask follows only one of these, where a file has several.
        tests = []
        if self._masked:
            tests.append(dataset.read_masks(self._indexes[0], window=window) != 0)
        if self._nodata is not None:
            tests.append(pixels != self._nodata)
        if self._alpha:
            tests.append(dataset.read(self._alpha, window=window) != 0)
        if self._palette is not None and not self._palette[:, 3].all():
            tests.append(self._palette[:, 3].take(pixels, mode="clip") != 0)
        valid = np.logical_and.reduce(tests) if tests else None
        return self._as_grey(pixels, valid), valid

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


def _descriptions(dataset: Any) -> tuple[str | None, ...]:
    try:
        return dataset.descriptions
    except UnicodeDecodeError:  # the bands can still be chosen by number
        return (None,) * dataset.count
