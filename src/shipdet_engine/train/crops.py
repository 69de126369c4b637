"""Draws augmented crops, mostly from where ships and their look-alikes are."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shipdet_engine.train import augment
from shipdet_engine.train.augment import log_uniform
from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, TrainingScene

SHARES = {"ship": 0.42, "shore": 0.17, "mistake": 0.15, "water": 0.14, "anywhere": 0.12}
Spot = tuple[TrainingScene, np.ndarray]


@dataclass(frozen=True)
class Crop:
    grey: np.ndarray
    classes: np.ndarray
    scene: TrainingScene
    centre: np.ndarray
    view: np.ndarray


class CropSampler:
    def __init__(self, scenes: list[TrainingScene], clouds: list[np.ndarray], seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.scenes, self.clouds = scenes, clouds
        self.hulls = [hull for scene in scenes for hull in scene.hulls()]
        self.mistakes: deque[Spot] = deque(maxlen=2000)
        self.spots: dict[str, list[Spot] | deque[Spot]] = {
            "ship": [(scene, point) for scene in scenes for point in scene.ship_points],
            "shore": [(scene, point) for scene in scenes for point in scene.shore_points],
            "water": [(scene, point) for scene in scenes for point in scene.water_points],
            "mistake": self.mistakes,
        }

    def remember_false_alarm(self, crop: Crop, row: int, col: int) -> None:
        offset = np.array([row, col]) - len(crop.grey) // 2
        self.mistakes.append((crop.scene, crop.centre + crop.view @ offset))

    def draw(self, side: int) -> Crop:
        rng = self.rng
        scene, point = self._spot()
        centre = np.round(point + rng.uniform(-0.35, 0.35, 2) * side)
        # Resampling blurs, so some crops keep the sensor's own pixels.
        warped = rng.random() < 0.6
        view = augment.random_view(rng, log_uniform(rng, 0.55, 1.3) if warped else 1, warped)
        grey = augment.resample(scene.grey, view, centre, side, 1, "mirror")
        classes = augment.resample(scene.classes, view, centre, side, 0, "mirror")
        self._augment(grey, classes, scene.sea_level)
        return Crop(grey.clip(0, 255), classes, scene, centre, view)

    def _spot(self) -> Spot:
        spots = self.spots.get(self.rng.choice(list(SHARES), p=list(SHARES.values())))
        if spots:
            return spots[self.rng.integers(len(spots))]
        scene = self.scenes[self.rng.integers(len(self.scenes))]
        return scene, self.rng.uniform(0, scene.grey.shape)

    def _augment(self, grey: np.ndarray, classes: np.ndarray, sea_level: float) -> None:
        rng = self.rng
        at_sea = np.isin(classes, (WATER, SHIP, UNSURE)).mean() > 0.9
        # A scene without land is stretched much harder than a port.
        gain = log_uniform(rng, 0.6, 8) if at_sea else log_uniform(rng, 0.55, 1.9)
        noise = log_uniform(rng, 0.3, 4) if rng.random() < 0.35 else 0
        if at_sea:
            sea_level = float(np.median(grey))

        if self.hulls and rng.random() < 0.7:
            for _ in range(rng.integers(1, 2 + grey.size // 1500)):
                hull = self.hulls[rng.integers(len(self.hulls))]
                augment.paste_ship(grey, classes, hull, max(10, 8 * noise / gain), rng)

        above = (grey - sea_level) / 100
        level = rng.uniform(8, 24) if rng.random() < 0.7 else rng.uniform(0, 80)
        gamma = log_uniform(rng, 0.8, 1.25)
        grey[:] = level + 100 * gain * np.sign(above) * np.abs(above) ** (1 if at_sea else gamma)

        if self.clouds and rng.random() < (0.45 if at_sea else 0.08):
            augment.lay_cloud(grey, classes, self.clouds[rng.integers(len(self.clouds))], rng)
        if rng.random() < 0.1:
            grey[:] = ndimage.gaussian_filter(grey, rng.uniform(0.3, 0.8))
        grey += noise * rng.standard_normal(grey.shape, np.float32)
        if rng.random() < 0.06:
            augment.cut_nodata_edge(grey, classes, level - rng.uniform(0, 6), rng)
        if rng.random() < 0.3:
            np.round(grey, out=grey)
