"""The default recipe's crops: small, augmented, and mostly of ships and their look-alikes."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from shipdet_engine.train import augment
from shipdet_engine.train.augment import log_uniform
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, Cloud, Hull, TrainingScene

SHARES = {"ship": 0.43, "shore": 0.16, "mistake": 0.20, "water": 0.13, "anywhere": 0.08}
PIXELS_HELD = 64 << 20
STEPS_A_PIECE = 10  # where the data is more than is held, one is replaced at least this often
# A scene's number, a row and column in it, and whether it is a cloud that was laid over another.
Spot = tuple[int, float, float, bool]


@dataclass(frozen=True)
class Crop:
    grey: np.ndarray
    classes: np.ndarray
    # Where it came from, if its false alarms are worth returning to.
    spot: Spot | None = None
    view: np.ndarray | None = None


class CropSampler:
    """A step's crops depend only on the seed, the step and `mistakes`, so a run resumes exactly."""

    def __init__(self, pieces: list[Piece], clouds: list[Cloud], seed: int, steps: int) -> None:
        self._pieces, self._clouds, self._seed, self._steps = pieces, clouds, seed, steps
        self._order = np.random.default_rng(seed).permutation(len(pieces))
        pixels = sum(piece.shape[0] * piece.shape[1] for piece in pieces)
        self._held = min(len(pieces), max(1, PIXELS_HELD * len(pieces) // pixels))
        self._cloud_scenes = {
            -number: TrainingScene(cloud.grey, np.zeros(cloud.grey.shape, bool))
            for number, cloud in enumerate(clouds, 1)
        }
        self._scenes: dict[int, TrainingScene] = {}
        self._hulls: list[Hull] = []
        self.mistakes: deque[Spot] = deque(maxlen=2000)

    def batch(self, step: int, side: int, count: int) -> list[Crop]:
        waiting = len(self._pieces) - self._held
        self._hold(max(step // STEPS_A_PIECE, -(-step * waiting // self._steps)) if waiting else 0)
        rng = np.random.default_rng([self._seed, step])
        return [self._draw(side, rng) for _ in range(count)]

    def remember_false_alarm(self, crop: Crop, row: int, col: int) -> None:
        if crop.spot and crop.view is not None:
            number, *centre, laid = crop.spot
            place = centre + crop.view @ (np.array([row, col]) - len(crop.grey) // 2)
            self.mistakes.append((number, float(place[0]), float(place[1]), laid))

    def _hold(self, first: int) -> None:
        numbers = self._order.take(range(first, first + self._held), mode="wrap").tolist()
        if list(self._scenes)[: self._held] == numbers:
            return
        kept = {number: self._scenes.get(number) for number in numbers}
        self._scenes = {
            number: scene or TrainingScene(**vars(self._pieces[number].read()))
            for number, scene in kept.items()
        } | self._cloud_scenes
        self._hulls = [hull for scene in self._scenes.values() for hull in scene.hulls]

    def _draw(self, side: int, rng: np.random.Generator) -> Crop:
        spot = self._spot(rng.choice(list(SHARES), p=list(SHARES.values())), rng)
        wisp = spot if spot[3] else None
        number, row, col, _ = self._spot("water", rng) if wisp else spot
        scene = self._scenes[number]
        centre = np.round(rng.uniform(-0.35, 0.35, 2) * side + (row, col))
        # Resampling blurs, so some crops keep the sensor's own pixels.
        warped = rng.random() < 0.7
        view = augment.random_view(rng, log_uniform(rng, 0.6, 1.6) if warped else 1, warped)
        if warped:
            view = view @ (np.eye(2) + 0.08 * rng.standard_normal((2, 2)))
        grey = augment.resample(scene.grey, view, centre, side, 1, "mirror")
        classes = augment.resample(scene.classes, view, centre, side, 0, "mirror")
        classes[classes == SHIP] = 0  # the nearest pixel would give ragged hulls
        classes[augment.resample(scene.ship_mask, view, centre, side, 1, "mirror") > 127] = SHIP

        at_sea = bool(np.isin(classes, (WATER, SHIP, UNSURE)).mean() > 0.9)
        level, noise = self._restage(grey, classes, scene, at_sea, rng)
        clouded = bool(self._clouds) and bool(wisp or rng.random() < (0.45 if at_sea else 0.05))
        if clouded:
            number = wisp[0] if wisp else -1 - int(rng.integers(len(self._clouds)))
            cloud, place = self._clouds[-1 - number], np.array(wisp[1:3]) if wisp else None
            centre, view = augment.lay_cloud(grey, classes, cloud, rng, place)
        if rng.random() < 0.2:
            augment.refocus(grey, rng)
        grey += noise * rng.standard_normal(grey.shape, np.float32)
        if rng.random() < 0.06:
            augment.cut_nodata_edge(grey, classes, level - rng.uniform(0, 6), rng)
        if rng.random() < 0.3:
            np.round(grey, out=grey)
        return Crop(grey.clip(0, 255), classes, (number, centre[0], centre[1], clouded), view)

    def _spot(self, kind: str, rng: np.random.Generator) -> Spot:
        numbers = list(self._scenes)
        if kind == "mistake" and (held := [s for s in self.mistakes if s[0] in self._scenes]):
            return held[rng.integers(len(held))]
        counts = np.array([len(scene.points.get(kind, ())) for scene in self._scenes.values()])
        if counts.any():
            number = numbers[rng.choice(len(numbers), p=counts / counts.sum())]
            row, col = rng.choice(self._scenes[number].points[kind])
        else:
            number = numbers[rng.integers(len(numbers))]
            row, col = rng.uniform(0, self._scenes[number].grey.shape)
        return number, row, col, False

    def _restage(
        self,
        grey: np.ndarray,
        classes: np.ndarray,
        scene: TrainingScene,
        at_sea: bool,
        rng: np.random.Generator,
    ) -> tuple[float, float]:
        """Adds ships and changes the light. Returns the sea's level, and the noise to add."""
        # A scene without land is stretched much harder than a port.
        gains = (0.7, 1.4) if not scene.stretched else (0.6, 8) if at_sea else (0.55, 1.9)
        gain, noise = log_uniform(rng, *gains), log_uniform(rng, 0.3, 4) * (rng.random() < 0.3)
        sea_level = float(np.median(grey)) if at_sea else scene.sea_level

        def hull() -> Hull:
            return self._hulls[rng.integers(len(self._hulls))]

        if self._hulls and not at_sea and rng.random() < 0.45:
            for _ in range(1 + grey.size // 6000):
                augment.moor_ship(grey, classes, hull(), sea_level, rng)
        if self._hulls and rng.random() < (0.7 if at_sea else 0.4):
            for _ in range(rng.integers(1, 2 + grey.size // 2000)):
                augment.paste_ship(grey, classes, hull(), max(9, 8 * noise / gain), rng)

        above, gamma = (grey - sea_level) / 100, 1 if at_sea else log_uniform(rng, 0.75, 1.3)
        if not at_sea and rng.random() < 0.5:  # other paint and other ground, on the same shapes
            above *= np.exp(0.3 * augment.smooth_field(len(grey), log_uniform(rng, 6, 30), rng))
        level = sea_level + (rng.uniform(-8, 8) if rng.random() < 0.7 else rng.uniform(-16, 64))
        grey[:] = level + 100 * gain * np.sign(above) * np.abs(above) ** gamma
        return level, noise
