"""Measure what a ship loses near a tile's edge, which decides the default overlap.

    python scripts/measure_seams.py SCENE...

The same ground runs twice: in the middle of a tile, and moved so that a tile's edge cuts through
it. Moves are multiples of 16, the network's own stride, so that pooling is the same.
"""

import sys
from collections import defaultdict
from contextlib import closing
from itertools import pairwise

import numpy as np
from scipy import ndimage

from shipdet_engine.calib.tiles import grey_tiles
from shipdet_engine.detector import load_engine
from shipdet_engine.engine.loader import GraphLoader
from shipdet_engine.metrics.masks import CONFIDENT_MARGIN, logit_of
from shipdet_engine.scene.scene import open_scene

DISTANCES = (0, 2, 5, 9, 13, 21, 32, 63, 128)
CUTS_PER_AXIS = 2


def main() -> None:
    loaded = load_engine()
    network = GraphLoader(loaded.engine, loaded.backend, loaded.graph).load(lanes=1)
    threshold = logit_of(loaded.manifest.threshold)
    totals: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(4))
    for path in sys.argv[1:]:
        with closing(open_scene(path)) as scene:
            tiles = [grey for grey, _ in grey_tiles(scene.source, network.tile, 2)]
        for grey in (turned for tile in tiles for turned in (tile, tile.T[:, ::-1])):
            whole = network.logits(grey)[0] - threshold
            per_column = (whole > CONFIDENT_MARGIN).sum(axis=0)
            cuts = sorted(range(128, 768, 16), key=lambda c: -per_column[c : c + 32].sum())
            for cut in cuts[:CUTS_PER_AXIS]:
                moved = network.logits(np.roll(grey, -cut, axis=1))[0] - threshold
                for near, far in pairwise(DISTANCES):
                    totals[near, far] += _counts(whole[:, cut:], moved, near, far)
    print("pixels from the edge | confident ships there | kept | mask IoU")
    for (near, far), (ships, kept, both, either) in totals.items():
        print(f"{near} to {far - 1} | {ships:.0f} | {kept / ships:.1%} | {both / either:.3f}")


def _counts(whole: np.ndarray, moved: np.ndarray, near: int, far: int) -> list[int]:
    """A ship is its confident pixels in the band, and is kept if any of them still fire."""
    expected, found = whole[:, near:far], moved[:, near:far] > 0
    labels, count = ndimage.label(expected > CONFIDENT_MARGIN, np.ones((3, 3)))
    kept = np.count_nonzero(np.unique(labels[found]))
    return [count, int(kept), ((expected > 0) & found).sum(), ((expected > 0) | found).sum()]


if __name__ == "__main__":
    main()
