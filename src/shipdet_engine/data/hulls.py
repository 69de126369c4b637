"""Draws made-up ships from above, as a sensor would record them. Sizes are in its pixels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

FINE = 3  # samples across a pixel


@dataclass(frozen=True)
class Drawing:
    """Two squares of one size: brightness above the water, and the share of a pixel labelled."""

    glow: np.ndarray
    cover: np.ndarray


def beam_of(length_m: float, rng: np.random.Generator) -> float:
    """In metres. Boats are about three beams long, and large ships six or seven."""
    return length_m / float(np.interp(length_m, (20, 150), (3.4, 6.4)) * rng.uniform(0.8, 1.2))


def draw_ship(
    length: float,
    beam: float,
    heading: float,
    blur: float,
    rng: np.random.Generator,
    margin: float = 1.0,
    cranes: int = 0,
    consort: bool = False,
) -> Drawing:
    """Its deck's brightness is about 1, and its label reaches `margin` past its hull.

    A `consort` is a second ship, end to end with it.
    """
    spacing = consort * (length + rng.uniform(3.5, 7))
    side = int(np.hypot(length + spacing, beam) + 6 * blur + 2 * margin) + 2
    rows, cols = (np.indices((side * FINE,) * 2, np.float32) + 0.5) / FINE - side / 2
    cos, sin = float(np.cos(heading)), float(np.sin(heading))
    astern = rows * cos + cols * sin + rng.uniform(-0.5, 0.5)
    abeam = cols * cos - rows * sin + rng.uniform(-0.5, 0.5)

    glow, labelled = np.zeros_like(rows), np.zeros(rows.shape, bool)
    for middle in {-spacing / 2, spacing / 2}:
        along, bow = astern - middle, rng.uniform(0.3, 1.8) * beam
        hull = _outline(along, abeam, length, beam, bow)
        glow[hull] = _deck(along[hull] / length + 0.5, 2 * abeam[hull] / beam, rng)
        labelled |= _outline(along, abeam, length + 2 * margin, beam + 2 * margin, bow)
    for place in rng.uniform(-0.35, 0.35, cranes) * length:
        boom = (np.abs(astern - place) < length / 70) & (np.abs(abeam) < beam / 2 + 1.5)
        glow[boom] = rng.uniform(1, 2.5)

    def recorded(fine: np.ndarray) -> np.ndarray:
        return fine.reshape(side, FINE, side, FINE).mean(axis=(1, 3), dtype=np.float32)

    return Drawing(ndimage.gaussian_filter(recorded(glow), blur), recorded(labelled))


def _outline(
    astern: np.ndarray, abeam: np.ndarray, length: float, beam: float, bow: float
) -> np.ndarray:
    forward = (1 - (astern + length / 2) / bow).clip(0)
    aft = (1 - (length / 2 - astern) / beam).clip(0)
    half_beam = beam / 2 * (1 - forward**2) * (1 - 0.3 * aft**2)
    return (np.abs(astern) < length / 2) & (np.abs(abeam) < half_beam)


def _deck(aft: np.ndarray, outboard: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`aft` runs from 0 at the bow to 1 at the stern, and `outboard` from -1 to 1."""
    bays, stacks = rng.integers(4, 20), rng.integers(1, 4)
    cargo = np.exp(rng.uniform(0, 0.55) * rng.standard_normal((bays + 1, stacks + 1)))
    deck = cargo[(aft * bays).astype(int), ((outboard + 1) / 2 * stacks).astype(int)]
    if rng.random() < 0.4:  # hatches, or open holds
        hatch = (aft * rng.integers(4, 10) % 1 < 0.7) & (np.abs(outboard) < 0.65)
        deck[hatch] *= rng.choice([0.3, 0.6, 1.5])
    elif rng.random() < 0.3:  # a tanker's pipes
        deck[np.abs(outboard) < 0.2] *= rng.uniform(0.5, 1.8)
    bridge, half = rng.choice([0.86, 0.86, 0.7, 0.25]), rng.uniform(0.025, 0.09)
    deck[np.abs(aft - bridge) < half] *= rng.uniform(1.2, 3) if rng.random() < 0.75 else 0.4
    shadow = np.abs(aft - bridge - rng.choice([-2, 2]) * half) < half
    deck[shadow] *= rng.uniform(0.35, 1)
    return deck
