"""Puts ships into a training crop: real hulls and drawn ones, in open water and along quays."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shipdet_engine.data.hulls import Drawing, beam_of, draw_ship
from shipdet_engine.train.augment import log_uniform, redraw, turn
from shipdet_engine.train.scenes import SHIP, WATER, Hull

DRAWN_SHARE = 0.55
LENGTHS_M, USUAL_PIXEL_M = (28, 380), 9
# A ship must stand out from the water's roughness at its brightest pixel, and over its whole hull.
LEAST_PEAK, LEAST_NORM = 4, 16
FAINTEST_MOORED = 25  # grey levels
MOST_BLUR = 3  # pixels
GENEROUS, TIGHT = 1.0, 0.25  # pixels by which a label reaches past its hull


@dataclass(frozen=True)
class Fleet:
    """The ships that one crop can be given. `zoom` is 1 at the real hulls' own pixel size."""

    hulls: list[Hull]
    zoom: float
    rng: np.random.Generator
    margin: float = GENEROUS

    def ship(self, heading: float, moored: bool = False) -> Drawing:
        rng = self.rng
        if self.hulls and rng.random() > DRAWN_SHARE:
            zoom = max(0.22, self.zoom * log_uniform(rng, 0.7 if moored else 0.35, 1.2))
            return Drawing(*redraw(self.hulls[rng.integers(len(self.hulls))], zoom, heading))
        pixel_m = USUAL_PIXEL_M / self.zoom
        shortest = max(70 if moored else LENGTHS_M[0], 1.8 * pixel_m)
        length_m = log_uniform(rng, shortest, LENGTHS_M[1])
        length, beam = length_m / pixel_m, beam_of(length_m, rng) / pixel_m
        cranes = int(rng.integers(1, 6)) if moored and length > 18 and rng.random() < 0.4 else 0
        consort = length < 24 and rng.random() < (0.25 if moored else 0.04)
        blur = log_uniform(rng, 0.3, 0.6 + 0.7 * min(self.zoom, 1) ** 2)
        drawn = draw_ship(length, beam, heading, blur, rng, self.margin, cranes, consort)
        return Drawing(drawn.glow * log_uniform(rng, 35, 120), drawn.cover)


def label_margin(hulls: list[Hull]) -> float:
    """Drawn ships must be labelled as the real ones are, or the two would conflict."""
    return TIGHT if hulls and np.median([hull.margin for hull in hulls]) < 0.4 else GENEROUS


def paste_ship(
    grey: np.ndarray, classes: np.ndarray, fleet: Fleet, least_peak: float, noise: float = 0
) -> None:
    """On open water, and bright enough to tell from its waves and the `noise` that is to come."""
    rng = fleet.rng
    ship = fleet.ship(heading := rng.uniform(0, 2 * np.pi))
    side, mask = len(ship.glow), ship.cover > 0.5
    if side >= len(grey) or mask.sum() < 2:
        return
    for top, left in rng.integers(len(grey) - side + 1, size=(4, 2)):
        box = np.s_[top : top + side, left : left + side]
        if (classes[box][ship.cover > 0] == WATER).all():
            break
    else:
        return
    near = np.s_[max(0, top - 8) : top + side + 8, max(0, left - 8) : left + side + 8]
    rough = np.hypot(grey[near][classes[near] == WATER].std(), noise)
    faintest = max(
        max(least_peak, LEAST_PEAK * rough) / ship.glow.max(),
        LEAST_NORM * rough / np.linalg.norm(ship.glow),
    )
    glow = ship.glow * max(log_uniform(rng, 0.2, 1.6), faintest * rng.uniform(1, 1.6))
    grey[box] += glow
    if rng.random() < 0.35:
        offsets = np.indices(grey.shape).T - (np.array([top, left]) + side // 2)
        astern, abeam = (offsets @ turn(heading)).T
        grey += np.percentile(glow[mask], 75) * _wake(astern, abeam, np.sqrt(mask.sum()), rng)
    classes[box][ship.cover > 0] = 0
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


def moor_ship(grey: np.ndarray, classes: np.ndarray, fleet: Fleet, sea_level: float) -> None:
    """Paste a ship along a quay, in a dock or beside another, where most real ones are missed."""
    dark, rng = (grey < sea_level + 25) & (classes <= WATER), fleet.rng
    basins, _ = ndimage.label(dark)
    free = np.isin(basins, basins[dark & (classes == WATER)])  # a shadow on land is no berth
    free[:8] = free[-8:] = free[:, :8] = free[:, -8:] = False
    blur = rng.choice([2, 4, 4])  # a wide blur cannot see the sides of a narrow dock
    slopes = np.gradient(ndimage.gaussian_filter(dark.astype(np.float32), blur))
    straight = np.hypot(*slopes) * blur > 0.35  # a perfect edge gives 0.4
    berths = np.argwhere(free & straight & ~ndimage.minimum_filter(dark, 3))
    if not len(berths):
        return
    berth = berths[rng.integers(len(berths))]
    seaward = np.arctan2(*(slope[tuple(berth)] for slope in slopes[::-1]))
    ship = fleet.ship(seaward + rng.choice([-0.5, 0.5]) * np.pi, moored=True)
    softness = blur_of(grey) * rng.uniform(0.85, 1.1)
    glow, cover = (np.pad(layer, int(2 * softness)) for layer in (ship.glow, ship.cover))
    # A ship that was sharper than its quay would be found by that alone.
    glow = ndimage.gaussian_filter(glow, max(0, softness**2 - blur_of(glow) ** 2) ** 0.5)
    glow *= rng.uniform(0.8, 1.8)
    side, mask, normal = len(glow), cover > 0.5, turn(seaward)[:, 0]
    if mask.sum() < max(5, 14 * min(1, fleet.zoom)) or glow.max() < FAINTEST_MOORED:
        return
    half_beam = -((np.argwhere(mask) - side // 2) @ normal).min()
    middle = berth + normal * (half_beam - rng.uniform(0.5, 2 + softness))
    corner = side // 2 - np.round(middle)
    glow, cover = (
        ndimage.affine_transform(layer, np.eye(2), corner, grey.shape, order=0)
        for layer in (glow, cover)
    )
    mask = cover > 0.5
    if not mask.any() or dark[mask].mean() < 0.6 or (classes[mask] > WATER).mean() > 0.1:
        return
    # Light adds up between a hull and its quay, but not where one lies over the other.
    brightest = ndimage.maximum_filter(np.maximum(grey, sea_level + glow), 3)
    np.minimum(grey + glow, brightest, out=grey)
    classes[(cover > 0) & (classes == WATER)] = 0
    classes[mask] = SHIP


def blur_of(picture: np.ndarray) -> float:
    """The deviation of the Gaussian that its strongest edges seem blurred by, in pixels."""
    before, after = (
        sum(np.square(np.diff(each, axis=axis).astype(float) ** 2).sum() for axis in (0, 1))
        for each in (picture, ndimage.gaussian_filter(picture, 1))
    )
    # Across a step, the sum of the slope's fourth power falls with the cube of the blur.
    return max((before / after) ** (2 / 3) - 1, 1 / MOST_BLUR**2) ** -0.5 if after else 0.0
