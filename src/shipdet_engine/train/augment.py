"""Changes to one training crop. Each takes grey levels and pixel classes, and edits in place."""

import numpy as np
from scipy import ndimage

from shipdet_engine.train.scenes import SHIP, UNSURE, Cloud, Hull


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def turn(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin], [sin, cos]])


def random_view(rng: np.random.Generator, zoom: float, any_angle: bool) -> np.ndarray:
    """The matrix from crop offsets to source offsets: a turn, perhaps a flip, and a zoom."""
    angle = rng.uniform(0, 2 * np.pi) if any_angle else rng.integers(4) * np.pi / 2
    return turn(angle) * [1, rng.choice([-1, 1])] / zoom


def resample(
    image: np.ndarray, view: np.ndarray, centre: np.ndarray, side: int, order: int, mode: str
) -> np.ndarray:
    offset = centre - view @ np.full(2, side // 2)
    return ndimage.affine_transform(image, view, offset, (side, side), order=order, mode=mode)


def averaged(image: np.ndarray, view: np.ndarray, centre: np.ndarray, side: int) -> np.ndarray:
    """As `resample`, but each pixel is the mean of all that it covers, as a coarser sensor's is."""
    fine = max(1, round(np.abs(np.linalg.det(view)) ** 0.5))
    centre = centre - view @ np.full(2, (fine - 1) / (2 * fine))
    samples = resample(image, view / fine, centre, side * fine, 1, "mirror")
    return samples.reshape(side, fine, side, fine).mean(axis=(1, 3), dtype=np.float32)


def redraw(hull: Hull, zoom: float, heading: float) -> tuple[np.ndarray, np.ndarray]:
    """Its glow, and the share of each pixel that its mask covers, in a square that holds it."""
    side = int(np.hypot(*hull.mask.shape) * zoom) + 2
    view, centre = turn(hull.heading - heading) / zoom, (np.array(hull.mask.shape) - 1) / 2
    # A coarser sensor averages over its pixel; sampling alone would alias.
    blur = 0.4 * max(0, 1 / zoom - 1)
    glow, cover = (
        resample(ndimage.gaussian_filter(layer, blur), view, centre, side, 1, "constant")
        for layer in (hull.glow, hull.mask.astype(np.float32))
    )
    return glow, cover


def lay_cloud(
    grey: np.ndarray,
    classes: np.ndarray,
    cloud: Cloud,
    rng: np.random.Generator,
    wisp: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centre and view that it took. Ships that it hides or outshines leave the loss."""
    view = random_view(rng, log_uniform(rng, 1.3, 4), any_angle=True)
    centre = rng.uniform(0, cloud.opacity.shape)
    if wisp is None and len(cloud.wisps) and rng.random() < 0.5:
        wisp = rng.choice(cloud.wisps)
    if wisp is not None:
        centre = wisp + view @ rng.uniform(-0.3, 0.3, 2) * len(grey)
    # Each level cuts other wisps out of the same picture.
    opacity = (cloud.thickness - rng.triangular(-0.2, 0, 0.3)).clip(0, 1)
    opacity = resample(opacity, view, centre, len(grey), 1, "mirror") * rng.uniform(0.25, 1)
    veil = opacity * (rng.uniform(120, 280) - grey)
    ships, clutter = (
        ndimage.maximum_filter(ndimage.white_tophat(layer, size=13), reach)
        for layer, reach in ((grey * (1 - opacity), 13), (veil, 25))
    )
    grey += veil
    classes[(classes == SHIP) & ((opacity > 0.5) | (ships < clutter))] = UNSURE
    return centre, view


def refocus(grey: np.ndarray, rng: np.random.Generator) -> None:
    """Bands and sensors differ in how sharp they are."""
    blurred = ndimage.gaussian_filter(grey, rng.uniform(0.4, 1.2))
    grey += rng.choice([1, 1, -0.7]) * (blurred - grey)


def smooth_field(side: int, grain: float, rng: np.random.Generator) -> np.ndarray:
    """Random, of about unit deviation, and changing over `grain` pixels."""
    knots = rng.standard_normal((int(side / grain) + 2,) * 2)
    return resample(knots, np.eye(2) / grain, np.full(2, len(knots) // 2), side, 1, "mirror")


def cut_nodata_edge(
    grey: np.ndarray, classes: np.ndarray, fill: float, rng: np.random.Generator
) -> None:
    """Flatten one side of a random line, as inference does beyond a swath's edge."""
    rows, cols = np.indices(grey.shape) - len(grey) / 2
    angle = rng.uniform(0, 2 * np.pi)
    beyond = rows * np.cos(angle) + cols * np.sin(angle) > rng.uniform(0, len(grey) / 2)
    grey[beyond] = fill
    classes[beyond] = 0
