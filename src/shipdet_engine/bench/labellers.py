"""Times our labelling beside dense ones, on the scene's own result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.installed import opencv, scipy_images
from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.stopwatch import best_seconds
from shipdet_engine.kernels.cuda import Gpu
from shipdet_engine.kernels.device import Device, Host
from shipdet_engine.kernels.labelling import Labeller
from shipdet_engine.kernels.tiles import Stitcher, Strip

OURS = "shipdet-engine"
EIGHT_WAYS = np.ones((3, 3), bool)


def time_labellers(
    logits_file: Path, grid: Grid, threshold: float, on_gpu: bool
) -> dict[str, dict[str, float]]:
    """Ours starts from the tiles' logits and measures each blob. The others get a finished mask."""
    shape = grid.rows[-1].own_stop, grid.cols[-1].own_stop
    logits = np.memmap(logits_file, np.float32, "r", shape=shape)
    mask = np.asarray(logits > threshold).view(np.uint8)
    device: Device = Gpu() if on_gpu else Host()
    stream = device.new_stream()

    def timed(count_blobs: Callable[[], Any]) -> dict[str, float]:
        counts = []

        def work() -> None:
            with device.finishing(stream):
                counts.append(int(count_blobs()))

        return {"seconds": best_seconds(work, 3), "blobs": counts[0]}

    with device.finishing(stream):
        labellers = {OURS: _ours(device, logits, grid, threshold)}
        if ndimage := scipy_images():
            labellers["SciPy"] = lambda: ndimage.label(mask, EIGHT_WAYS)[1]
        if cv2 := opencv():
            labellers["OpenCV"] = lambda: cv2.connectedComponentsWithStats(mask)[0] - 1
        if on_gpu:
            from cupyx.scipy.ndimage import label

            uploaded = device.upload(mask)
            labellers["cupyx"] = lambda: label(uploaded, EIGHT_WAYS)[1]
    return {name: timed(labeller) for name, labeller in labellers.items()}


def _ours(device: Device, logits: np.ndarray, grid: Grid, threshold: float) -> Callable[[], int]:
    side, tiles = grid.tile, {}
    for rows in grid.rows:
        for cols in grid.cols:
            tile = np.zeros((side, side), np.float32)
            owned = np.nan_to_num(logits[rows.owned, cols.owned], nan=threshold)
            tile[rows.owned_in_tile, cols.owned_in_tile] = owned
            tiles[rows, cols] = device.upload(tile)
    # With every pixel valid, stitching reads only the strip's shape.
    strip = Strip(np.broadcast_to(np.uint8(0), (side, logits.shape[1])))
    stitcher = Stitcher(device, len(grid.cols), side)

    def count_blobs() -> int:
        labeller = Labeller(device)
        for rows in grid.rows:
            for cols in grid.cols:
                stitcher.add(tiles[rows, cols], strip, rows, cols, threshold)
            labeller.add(stitcher.take(), rows.own_stop)
        return len(labeller.finish())

    return count_blobs
