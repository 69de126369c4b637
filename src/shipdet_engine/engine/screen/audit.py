"""Which of the cells that the scout dismissed are computed anyway, and what a miss changes."""

import math
from typing import NamedTuple

import numpy as np

SHARP = 2.0**2  # the sharpness from which a cell holds a speck; noise stays below it
TURNS = (1, 4, 8)  # rounds from one to the next: of specks, cells near the cutoff, and random ones
MOST_WORK = 0.02  # of a dense tile, for one cell of each round
MOST_ROUNDS_APART = 50


class Widening(NamedTuple):
    lower: float  # logits off the scout's cutoff
    sharp: float  # specks from this sharpness up are marked, whatever the scout says


# Each miss takes the scene one step on. The last marks every cell.
WIDENINGS = (
    Widening(0, math.inf),
    Widening(1, 3.0**2),
    Widening(2, SHARP),
    Widening(4, 1.5**2),
    Widening(math.inf, -1),
)


def turns_for(numbers: range, lone_cell: float, widened: int) -> np.ndarray:
    """For each of these tiles of a scene and each kind of cell, a seed if it is due, or else -1.

    A round is one tile, or several where a cell is dear. The first tile gets every kind, and so
    does each one once the scout has missed a ship.
    """
    apart = min(math.ceil(lone_cell / MOST_WORK), MOST_ROUNDS_APART)
    column = np.array(numbers, np.int64)[:, None]
    return np.where((column % (apart * np.array(TURNS)) == 0) | (widened > 0), column, -1)
