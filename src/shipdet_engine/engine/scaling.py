"""Chooses how a scene's pixels become the grey levels that the network was trained on."""

import numpy as np

from shipdet_engine.engine.source import Source
from shipdet_engine.kernels.device import Device
from shipdet_engine.kernels.statistics import patch_statistics
from shipdet_engine.kernels.tiles import Normalisation, Scaling, Strip, gather_tile

PATCH_SIDE = 16
BANDS, PATCHES_ACROSS = 16, 256
ENOUGH_PATCHES = 64
SEA_GREY = 16  # above 0, so that the sea's noise is not clipped
# An empty sea would otherwise be stretched until its noise looked like ships.
LEAST_SPAN_IN_NOISE = 200
FILL_GAP_IN_NOISE = 30  # a smaller gap only lifts the sea by a harmless 35 grey levels


def choose_scaling(
    source: Source, device: Device, value_range: tuple[float, float] | None = None
) -> Scaling:
    """Every statistic used follows a gain and an offset, so the grey levels do not change."""
    patches, dtype = _sample(source, device)
    patches = _without_fill(patches)
    sea = float(np.percentile(patches["mean"], 2)) if len(patches) else 0.0
    if value_range or dtype == np.uint8:
        low, high = value_range or (0, 255)
        return Scaling(float(low), float(high), sea)

    bright = np.percentile(patches["peak"], 98) if len(patches) else 0.0
    # The quietest patches hold the sensor's noise; flat ones are fill or clipping.
    noises = patches["noise"][patches["noise"] > 0]
    noise = np.percentile(noises, 5) if len(noises) else 0.0
    span = float(max(bright - sea, LEAST_SPAN_IN_NOISE * noise)) or abs(sea) or 1.0
    return Scaling(sea - span * SEA_GREY / (255 - SEA_GREY), sea + span, sea)


def grey_levels(device: Device, strip: Strip, scaling: Scaling, side: int = 256) -> np.ndarray:
    """Host pixels as the network sees them before normalisation, for training and pictures."""
    height, width = strip.pixels.shape
    grey, tile = np.empty((height, width), np.float32), np.empty((side, side), np.float32)
    for top in range(0, height, side):
        rows = upload(device, strip, slice(top, top + side))
        for left in range(0, width, side):
            gather_tile(device, rows, left, scaling, Normalisation(), tile)
            grey[top : top + side, left : left + side] = tile[: height - top, : width - left]
    return grey


def upload(device: Device, strip: Strip, rows: slice = slice(None)) -> Strip:
    valid = None if strip.valid is None else device.upload(strip.valid[rows])
    return Strip(device.upload(strip.pixels[rows]), valid)


def _without_fill(patches: np.ndarray) -> np.ndarray:
    """Many files have a flat border that they do not declare as nodata.

    Flat at the top of the range, it is fill or saturation, and says nothing either way. Flat at the
    bottom, it may be water clipped to zero, and counts as fill only if a calm sea lies far above.
    """
    flat = patches["mean"][patches["least"] == patches["peak"]]
    if len(flat) and flat.max() == patches["peak"].max():
        below = patches[patches["peak"] < flat.max()]
        patches = below if len(below) else patches
    if len(flat) and len(above := patches[patches["least"] > flat.min()]):
        darkest = above[above["mean"] <= np.percentile(above["mean"], 5)]
        gap = np.median(darkest["mean"]) - flat.min()
        if gap > FILL_GAP_IN_NOISE * np.median(darkest["noise"]) > 0:
            return above
    return patches


def _sample(source: Source, device: Device) -> tuple[np.ndarray, np.dtype]:
    """Patches on a fixed lattice. Where nodata leaves too few, the lattice is made finer."""
    height, width = source.shape
    side = min(PATCH_SIDE, height)
    bands, across = BANDS, PATCHES_ACROSS
    while True:
        tops, lefts = _starts(height, bands), _starts(width, across)
        found = []
        for top in tops.tolist():
            band = upload(device, source.read(top, top + side))
            patches = patch_statistics(device, band.pixels, band.valid, side, lefts)
            found.append(patches[patches["count"] > 0])
        patches = np.concatenate(found)
        covered = len(tops) * PATCH_SIDE >= height and len(lefts) * PATCH_SIDE >= width
        if covered or len(patches) >= ENOUGH_PATCHES:
            return patches, band.pixels.dtype
        bands, across = 8 * bands, 8 * across


def _starts(length: int, most: int) -> np.ndarray:
    if most * PATCH_SIDE >= length:
        starts = np.minimum(np.arange(0, length, PATCH_SIDE), length - PATCH_SIDE)
    else:
        starts = (np.arange(most) + 0.5) * length / most - PATCH_SIDE / 2
    return starts.astype(np.int64).clip(0)
