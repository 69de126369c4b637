"""Changes to one training crop. Each takes grey levels and pixel classes, and edits in place."""

import numpy as np
from scipy import ndimage

from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, Cloud, Hull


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


def paste_ship(
    grey: np.ndarray, classes: np.ndarray, hull: Hull, least_peak: float, rng: np.random.Generator
) -> None:
    """Copy, rotate, resize and paste a ship where there is open water for it."""
    heading = rng.uniform(0, 2 * np.pi)
    glow, cover = redraw(hull, log_uniform(rng, 0.25, 1.2), heading)
    side, mask = len(glow), cover > 0.5
    if side >= len(grey):
        return
    top, left = rng.integers(len(grey) - side + 1, size=2)
    box = np.s_[top : top + side, left : left + side]
    if mask.sum() < 2 or (classes[box][cover > 0] != WATER).any():
        return
    glow *= max(log_uniform(rng, 0.25, 1.6), least_peak / glow.max())
    grey[box] += glow
    if rng.random() < 0.35:
        offsets = np.indices(grey.shape).T - (np.array([top, left]) + side // 2)
        astern, abeam = (offsets @ turn(heading)).T
        grey += np.percentile(glow[mask], 75) * _wake(astern, abeam, np.sqrt(mask.sum()), rng)
    classes[box][cover > 0] = 0
    classes[box][mask] = SHIP


def _wake(
    astern: np.ndarray, abeam: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """As a share of the ship's brightness. Taken for hull, a wake drags the centroid astern."""
    behind = (astern / size).clip(0)
    width = size * rng.uniform(0.08, 0.2) * (1 + behind * rng.uniform(0, 0.2)) + 0.4
    foam = np.exp(-((abeam / width) ** 2) / 2 - behind / log_uniform(rng, 1, 5))
    foam *= rng.uniform(0.3, 1) * (1 + 0.2 * rng.standard_normal(foam.shape))
    arms = np.exp(-((np.abs(abeam) - astern * rng.uniform(0.1, 0.35)) ** 2) / 3 - behind / 8)
    return behind.clip(max=1) ** 2 * (foam + rng.uniform(-0.1, 0.12) * arms)


def moor_ship(
    grey: np.ndarray, classes: np.ndarray, hull: Hull, sea_level: float, rng: np.random.Generator
) -> None:
    """Paste a ship alongside a straight stretch of shore, where most real ones are missed."""
    dark = grey < sea_level + 25
    slopes = np.gradient(ndimage.gaussian_filter(dark.astype(np.float32), 4))
    free = ndimage.maximum_filter(classes, 13) == WATER
    # A straight edge, blurred by 4 pixels, has a slope of 0.1.
    berths = np.argwhere(
        free & dark & ~ndimage.minimum_filter(dark, 3) & (np.hypot(*slopes) > 0.088)
    )
    if not len(berths):
        return
    berth = berths[rng.integers(len(berths))]
    seaward = np.arctan2(*(slope[tuple(berth)] for slope in slopes[::-1]))
    glow, cover = redraw(hull, rng.uniform(0.7, 1.2), seaward + rng.choice([-0.5, 0.5]) * np.pi)
    side, mask, normal = len(glow), cover > 0.5, turn(seaward)[:, 0]
    if mask.sum() < 30:
        return
    half_beam = -((np.argwhere(mask) - side // 2) @ normal).min()
    top, left = np.round(berth + normal * (half_beam - rng.uniform(0, 1.5)) - side // 2).astype(int)
    box = np.s_[top : top + side, left : left + side]
    if min(top, left) < 0 or dark[box].shape != mask.shape:
        return
    if dark[box][mask].mean() < 0.85 or (classes[box][cover > 0] > WATER).any():
        return
    grey[box] = np.maximum(grey[box], (sea_level + glow * rng.uniform(0.7, 1.4)) * (cover > 0))
    classes[box][cover > 0] = 0
    classes[box][mask] = SHIP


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
