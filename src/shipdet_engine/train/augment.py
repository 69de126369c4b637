"""Changes to one training crop. Each takes grey levels and pixel classes, and edits in place."""

import numpy as np
from scipy import ndimage

from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, Hull


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_view(rng: np.random.Generator, zoom: float, any_angle: bool) -> np.ndarray:
    """The matrix from crop offsets to source offsets: a turn, perhaps a flip, and a zoom."""
    angle = rng.uniform(0, 2 * np.pi) if any_angle else rng.integers(4) * np.pi / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin], [sin, cos]]) * [1, rng.choice([-1, 1])] / zoom


def resample(
    image: np.ndarray, view: np.ndarray, centre: np.ndarray, side: int, order: int, mode: str
) -> np.ndarray:
    offset = centre - view @ np.full(2, side // 2)
    return ndimage.affine_transform(image, view, offset, (side, side), order=order, mode=mode)


def paste_ship(
    grey: np.ndarray, classes: np.ndarray, hull: Hull, least_peak: float, rng: np.random.Generator
) -> None:
    """Copy, rotate, resize and paste a ship where there is open water for it."""
    zoom = log_uniform(rng, 0.25, 1.2)
    side = int(np.hypot(*hull.mask.shape) * zoom) + 2
    if side >= len(grey):
        return
    view, centre = random_view(rng, zoom, any_angle=True), (np.array(hull.mask.shape) - 1) / 2
    # A coarser sensor averages over its pixel; sampling alone would alias.
    blur = 0.4 * max(0, 1 / zoom - 1)
    glow, cover = (
        resample(ndimage.gaussian_filter(layer, blur), view, centre, side, 1, "constant")
        for layer in (hull.glow, hull.mask.astype(np.float32))
    )
    mask = cover > 0.5
    top, left = rng.integers(len(grey) - side + 1, size=2)
    box = np.s_[top : top + side, left : left + side]
    if mask.sum() < 3 or (classes[box][cover > 0] != WATER).any():
        return
    grey[box] += glow * max(log_uniform(rng, 0.3, 1.6), least_peak / glow.max())
    classes[box][cover > 0] = 0
    classes[box][mask] = SHIP


def lay_cloud(
    grey: np.ndarray, classes: np.ndarray, cloud: np.ndarray, rng: np.random.Generator
) -> None:
    """`cloud` is an opacity from 0 to 1. Ships that it mostly hides leave the loss."""
    view = random_view(rng, log_uniform(rng, 1, 4), any_angle=True)
    centre = rng.uniform(0, cloud.shape)
    opacity = resample(cloud, view, centre, len(grey), 1, "mirror") * rng.uniform(0.2, 1)
    grey += opacity * (rng.uniform(120, 280) - grey)
    classes[(classes == SHIP) & (opacity > 0.5)] = UNSURE


def cut_nodata_edge(
    grey: np.ndarray, classes: np.ndarray, fill: float, rng: np.random.Generator
) -> None:
    """Flatten one side of a random line, as inference does beyond a swath's edge."""
    rows, cols = np.indices(grey.shape) - len(grey) / 2
    angle = rng.uniform(0, 2 * np.pi)
    beyond = rows * np.cos(angle) + cols * np.sin(angle) > rng.uniform(0, len(grey) / 2)
    grey[beyond] = fill
    classes[beyond] = 0
