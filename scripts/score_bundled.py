"""Score the bundled model on the test sets of its model card, at several thresholds.

    python scripts/score_bundled.py DATA [--engine ENGINE] [--validation]

`--validation` takes the data that choices may be made on, in place of the test data.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio
import sen2ships
import trials
from PIL import Image
from scipy import ndimage, spatial

from shipdet_engine import Detector
from shipdet_engine.data.labelled import Pair, find_pairs
from shipdet_engine.data.masks import shape_of
from shipdet_engine.metrics.accuracy import Truth
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import EIGHT_WAYS, Hull, TrainingScene
from shipdet_engine.train.training import read_cloud
from shipdet_engine.train.validation import touches

THRESHOLDS = (0.05, 0.2, 0.5, 0.8, 0.95)
LARGE, COARSER = 60, 3  # a large ship's pixels, and the side of the squares that are averaged


class Scores:
    """Each row is a ratio of two sums, at each threshold."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self.rows = defaultdict[str, np.ndarray](lambda: np.zeros((len(THRESHOLDS), 2)))

    def masks(self, scene: Path | np.ndarray) -> list[np.ndarray]:
        logits = self._detector.detect(scene, logits=True).logits
        assert logits is not None
        return [logits > logit_of(threshold) for threshold in THRESHOLDS]

    def add(self, row: str, masks: list[np.ndarray], sums: Callable[[np.ndarray], tuple]) -> None:
        self.rows[row] += [sums(mask) for mask in masks]

    def port(self, pair: Pair) -> None:
        ships, masks = pair.truth(), self.masks(pair.image)
        labels, count = ndimage.label(ships, EIGHT_WAYS)
        for number, mask in enumerate(masks):
            score, (touched, false) = Truth(ships).score(mask), touches(ships, mask)
            detections = ndimage.label(mask, EIGHT_WAYS)[1]
            for row, sums in {
                "ports: ships touched (recall)": (touched, count),
                "ports: detections on a ship (precision)": (detections - false, detections),
                "ports: Pd": (score.found, score.ships),
                "ports: Fa x 1e6": (score.false_pixels, score.pixels / 1e6),
                "ports: IoU": (score.intersection, score.union),
            }.items():
                self.rows[row][number] += sums

        height, width = np.array(ships.shape) // COARSER
        whole = np.s_[: height * COARSER, : width * COARSER]
        averaged = (
            pixels_of(pair.image)[whole].reshape(height, COARSER, width, COARSER).mean((1, 3))
        )
        large = np.flatnonzero(np.bincount(labels.ravel())[1:] >= LARGE) + 1
        for number, coarse in enumerate(self.masks(averaged)):
            found = np.intersect1d(large, labels[masks[number]])
            kept = np.isin(found, labels[whole][coarse.repeat(COARSER, 0).repeat(COARSER, 1)])
            self.rows["large ships still found at 30 m"][number] += kept.sum(), len(found)

    def look_alike(self, kind: str, path: Path) -> None:
        row = f"{kind}: detections a megapixel"
        self.add(row, self.masks(path), lambda m: (ndimage.label(m, EIGHT_WAYS)[1], m.size / 1e6))

    def pasted(self, sea: np.ndarray, hulls: list[Hull], rng: np.random.Generator) -> None:
        pixels, ships, lengths = trials.with_hulls(sea, hulls, rng)
        for number, mask in enumerate(self.masks(pixels)):
            found = np.isin(np.arange(len(lengths)) + 1, ships[mask])
            for row, chosen in (("", found), (", under 50 m", found[lengths < 50])):
                self.rows[f"pasted hulls found{row}"][number] += chosen.sum(), len(chosen)

    def clouded(self, pixels: np.ndarray, ships: np.ndarray) -> None:
        masks, count = self.masks(pixels), ndimage.label(ships, EIGHT_WAYS)[1]
        self.add("among cloud: hulls found", masks, lambda m: (touches(ships, m)[0], count))
        row = "among cloud: false alarms a megapixel"
        self.add(row, masks, lambda m: (touches(ships, m)[1], m.size / 1e6))


def pixels_of(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def hulls_of(pair: Pair) -> list[Hull]:
    rows, cols = (slice(0, length) for length in shape_of(pair.image))
    return TrainingScene(**vars(Piece(pair.image, pair, rows, cols, Settings()).read())).hulls


def size_errors(detector: Detector, pixel_m: float, work: Path, rng: np.random.Generator) -> str:
    pixels, drawn = trials.drawn_fleet(pixel_m, rng)
    grid = rasterio.Affine(pixel_m, 0, 500_000, 0, -pixel_m, 4_800_000)
    path = work / "fleet.tif"
    with rasterio.open(path, "w", "GTiff", *pixels.shape, 1, "EPSG:32632", grid, "uint16") as file:
        file.write(pixels, 1)
    ships = detector.detect(path).ships
    distances, nearest = spatial.KDTree(np.c_[ships.row, ships.col]).query(drawn[:, :2])
    sizes = drawn[found := distances < 5, 2:]
    errors = np.c_[ships.length_m, ships.width_m][nearest[found]] - sizes
    measures = np.median([errors / pixel_m, abs(errors) / pixel_m, abs(errors) / sizes], axis=1)
    return f"drawn hulls at {pixel_m} m, {found.sum()} of {len(drawn)} found; median error of " + (
        "; of ".join(
            "{}: {:+.2f} px, in size {:.2f} px or {:.1%}".format(name, *each)
            for name, each in zip(("length", "width"), measures.T, strict=True)
        )
    )


def score(detector: Detector, data: Path, validation: bool, work: Path) -> None:
    names, clouds = sen2ships.TEST, sen2ships.TEST_CLOUDS
    look_alikes = {f.name: sorted(f.glob("*.tif")) for f in sorted(data.glob("look-alikes/test/*"))}
    if validation:
        names, clouds = sen2ships.VALIDATION, sen2ships.CLOUDS[:1]
        look_alikes = sen2ships.look_alikes(data / "look-alikes", work)[1]
    scores, rng = Scores(detector), np.random.default_rng(int(validation))

    hulls = defaultdict[str, list[Hull]](list)  # by band
    for pair in find_pairs(sen2ships.bands(data / "sen2ships", names)):
        scores.port(pair)
        hulls[pair.image.stem] += hulls_of(pair)
    for kind, paths in look_alikes.items():
        for path in paths:
            scores.look_alike(kind, path)
            if kind == "sea" or (kind == "surf" and trials.is_clear(pixels_of(path))):
                scores.pasted(pixels_of(path), hulls[path.stem[-3:]], rng)
    pictures = [read_cloud(path) for path in sen2ships.chips(data / "backgrounds", clouds)]
    for pixels, ships in trials.among_clouds(hulls["B08"], pictures, rng):
        scores.clouded(pixels, ships)

    print(f"{'threshold':42}", *(f"{each:8}" for each in THRESHOLDS), "  at 0.5")
    for row, sums in scores.rows.items():
        ratios = sums[:, 0] / sums[:, 1].clip(1e-9)
        usual = "  {:.0f} of {:.5g}".format(*sums[THRESHOLDS.index(0.5)])
        print(f"{row:42}", *(f"{each:8.3f}" for each in ratios), usual)
    for pixel_m in (10, 30):
        print(size_errors(detector, pixel_m, work, rng))


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the bundled model.")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--engine", type=Path)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        score(Detector(options.engine, dense=True), options.data, options.validation, Path(work))


if __name__ == "__main__":
    main()
