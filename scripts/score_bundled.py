"""Score the bundled model on the four test sets of its model card.

python scripts/score_bundled.py SEN2SHIPS BACKGROUNDS [--engine ENGINE]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import sen2ships
from scipy import ndimage

from shipdet_engine import Detector
from shipdet_engine.data.labelled import find_pairs, shape_of
from shipdet_engine.metrics.accuracy import Accuracy, Truth
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train import augment
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import BRIGHT, Cloud, Hull, TrainingScene
from shipdet_engine.train.training import read_cloud

SIDE, PATCH, SPACING = 1024, 128, 128
PASTED_TILES, CLOUDY_EVERY = 12, 3
WATER_BELOW = 25  # grey levels above the sea


def scenes_of(paths: list[Path]) -> list[TrainingScene]:
    scenes = []
    for pair in find_pairs(paths):
        rows, cols = (slice(0, length) for length in shape_of(pair.image))
        scenes.append(TrainingScene(**vars(Piece(pair.image, pair, rows, cols, Settings()).read())))
    return scenes


def lone_ships(near_infrared: TrainingScene) -> np.ndarray:
    """Those with only water from 3 to 8 pixels away. Nearer than that is their own glow."""
    scene, lone = near_infrared, np.zeros(near_infrared.grey.shape, bool)
    for label, tight in enumerate(ndimage.find_objects(scene.labels), 1):
        box = tuple(slice(max(0, side.start - 8), side.stop + 8) for side in tight)
        distance = ndimage.distance_transform_edt(scene.labels[box] != label)
        if scene.grey[box][(distance > 3) & (distance <= 8)].max() < scene.sea_level + WATER_BELOW:
            lone[box] |= distance == 0
    return lone


def empty_waters(scenes: list[TrainingScene]) -> list[np.ndarray]:
    """Squares of water with no label and nothing bright enough to be an unlabelled boat."""
    found = []
    for scene in scenes:
        for top, left in np.ndindex(*(np.array(scene.grey.shape) // PATCH)):
            box = np.s_[top * PATCH : (top + 1) * PATCH, left * PATCH : (left + 1) * PATCH]
            water = scene.grey[box]
            dark = water.max() < scene.sea_level + WATER_BELOW
            if dark and 0 < np.ptp(water) < BRIGHT and not scene.labels[box].any():
                found.append(np.pad(water, (0, SIDE - PATCH), "symmetric"))
    return found


def pasted(
    hulls: list[Hull], waters: list[np.ndarray], clouds: list[Cloud]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Ships at half size, which is the paper's. A ship is left out where cloud mostly hides it."""
    rng = np.random.default_rng(0)
    for number in range(PASTED_TILES):
        grey, opacity = waters[rng.integers(len(waters))].copy(), np.zeros((SIDE, SIDE))
        cloudy, ships = number % CLOUDY_EVERY == 0, np.zeros(grey.shape, bool)
        if cloudy:
            cloud, view = (
                clouds[rng.integers(len(clouds))].opacity,
                augment.random_view(rng, 3, True),
            )
            centre = rng.uniform(0, cloud.shape)
            opacity = augment.resample(cloud, view, centre, SIDE, 1, "mirror") * rng.uniform(0.4, 1)
        for place in np.ndindex(SIDE // SPACING, SIDE // SPACING):
            glow, cover = augment.redraw(
                hulls[rng.integers(len(hulls))], 0.5, rng.uniform(0, 2 * np.pi)
            )
            top, left = np.array(place) * SPACING + rng.integers(SPACING - len(glow), size=2)
            box, mask = np.s_[top : top + len(glow), left : left + len(glow)], cover > 0.5
            if ndimage.label(mask, np.ones((3, 3)))[1] == 1 and opacity[box][mask].max() < 0.5:
                grey[box] += glow
                ships[box] |= mask
        grey = (grey + opacity * (220 - grey)).clip(0, 255).round().astype(np.uint8)
        yield "under cloud" if cloudy else "clear", grey, ships


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the bundled model.")
    for name in ("SEN2SHIPS", "BACKGROUNDS"):
        parser.add_argument(name.lower(), type=Path, metavar=name)
    parser.add_argument("--engine", type=Path)
    options = parser.parse_args()
    detector, scores = Detector(options.engine), defaultdict[str, Accuracy](Accuracy)

    def mask_of(scene: Path | np.ndarray) -> np.ndarray:
        mask = detector.detect(scene, mask=True).mask
        assert mask is not None
        return mask

    paths = sen2ships.bands(options.sen2ships, sen2ships.TEST)
    scenes = dict(zip(paths, scenes_of(paths), strict=True))
    for path, scene in scenes.items():
        found, lone = mask_of(path), lone_ships(scenes[path.with_name("B08.tif")])
        for name in ("test ports", f"test ports, {path.stem}"):
            scores[name] += Truth(scene.labels > 0).score(found)
        for name in ("their lone ships (Pd only)", f"their lone ships (Pd only), {path.stem}"):
            scores[name] += Truth(lone).score(found)

    held_out = [
        *scenes.values(),
        *scenes_of(sen2ships.bands(options.sen2ships, sen2ships.VALIDATION)),
    ]
    hulls, waters = (
        [hull for scene in held_out for hull in scene.hulls],
        empty_waters([*scenes.values()]),
    )
    clouds = [read_cloud(p) for p in sen2ships.chips(options.backgrounds, sen2ships.TEST_CLOUDS)]
    for sky, grey, ships in pasted(hulls, waters, clouds):
        score = Truth(ships).score(mask_of(grey))
        for name in ("pasted ships", f"pasted ships, {sky}"):
            scores[name] += score
    for name, score in sorted(scores.items()):
        measures = "Pd {pd:.1%}, Fa {0:.1f}e-6, IoU {iou:.3f}".format(
            score.false_pixels / score.pixels * 1e6, **score.as_record()
        )
        print(f"{name}: {score.found} of {score.ships}, {measures}")
    print(f"{len(hulls)} distinct hulls, {len(waters)} squares of water")

    # As floats these get the stretch of a scene that has no land, which is the hardest.
    seas, beyond = waters[:: max(1, len(waters) // 6)][:6], np.tri(SIDE, k=-300, dtype=bool)
    for name, edge in (("empty sea", False), ("empty sea with a nodata edge", True)):
        counts = [len(detector.detect(np.where(beyond & edge, np.nan, sea))) for sea in seas]
        print(f"{name}: {counts} detections in {len(seas)} tiles")


if __name__ == "__main__":
    main()
