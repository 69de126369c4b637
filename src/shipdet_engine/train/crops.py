"""The default recipe's crops: small, augmented, and mostly of ships and their look-alikes."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from shipdet_engine.kernels.device import core_count
from shipdet_engine.train import augment
from shipdet_engine.train.augment import log_uniform
from shipdet_engine.train.pasting import Fleet, label_margin, moor_ship, paste_ship
from shipdet_engine.train.pieces import Piece
from shipdet_engine.train.scenes import SHIP, WATER, Cloud, Hull, TrainingScene

SHARES = {
    "ship": 0.38,
    "mistake": 0.22,
    "speck": 0.16,
    "shore": 0.12,
    "water": 0.08,
    "anywhere": 0.04,
}
SOURCE_WEIGHTS = {"labelled": 2, "unlabelled": 0.5, "land": 0.5}
FEWEST_POINTS = 500  # a source with fewer is drawn from less often
ZOOMS, COARSE_ZOOMS, COARSE_SHARE = (0.65, 1.7), (0.27, 0.65), 0.4
PIXELS_HELD = 96 << 20
STEPS_A_PIECE = 10  # where the data is more than is held, one is replaced at least this often
# A scene's number, a row and column in it, and whether it is a cloud that was laid over another.
Spot = tuple[int, float, float, bool]


@dataclass(frozen=True)
class Origin:
    """Where a crop's middle lies, and the matrix from the crop's offsets to its scene's."""

    spot: Spot
    view: list[list[float]]

    def moved(self, rows: int, cols: int) -> Spot:
        number, *middle, laid = self.spot
        row, col = (middle + np.dot(self.view, (rows, cols))).tolist()
        return number, row, col, laid


@dataclass(frozen=True)
class Crop:
    grey: np.ndarray
    classes: np.ndarray
    origin: Origin | None = None  # if its false alarms are worth returning to


class CropSampler:
    """A step's crops depend only on the seed, the step and `mistakes`, so a run resumes exactly."""

    def __init__(self, pieces: list[Piece], clouds: list[Cloud], seed: int, steps: int) -> None:
        self._pieces, self._clouds, self._seed, self._steps = pieces, clouds, seed, steps
        self._order = np.random.default_rng(seed).permutation(len(pieces))
        pixels = sum(piece.shape[0] * piece.shape[1] for piece in pieces)
        self._held = min(len(pieces), max(1, PIXELS_HELD * len(pieces) // pixels))
        self._cloud_scenes = {
            -number: TrainingScene(cloud.grey, np.zeros(cloud.grey.shape, bool), kind="land")
            for number, cloud in enumerate(clouds, 1)
        }
        self._scenes: dict[int, TrainingScene] = {}
        self._hulls: list[Hull] = []
        self._odds: dict[str, np.ndarray] = {}
        self._reviewed, self._margin = False, 0.0
        self.mistakes: deque[Spot] = deque(maxlen=3000)

    def scenes(self, step: int) -> dict[int, TrainingScene]:
        """Those that are held at this step, by number."""
        waiting = len(self._pieces) - self._held
        self._hold(max(step // STEPS_A_PIECE, -(-step * waiting // self._steps)) if waiting else 0)
        return self._scenes

    def batch(self, step: int, side: int, count: int) -> list[Crop]:
        self.scenes(step)
        rng = np.random.default_rng([self._seed, step])
        mistakes = [spot for spot in self.mistakes if spot[0] in self._scenes]
        return [self._draw(side, mistakes, rng) for _ in range(count)]

    def _hold(self, first: int) -> None:
        numbers = self._order.take(range(first, first + self._held), mode="wrap").tolist()
        if list(self._scenes)[: self._held] == numbers:
            return
        self._scenes = {number: self._scenes[number] for number in {*numbers} & {*self._scenes}}
        with ThreadPoolExecutor(core_count()) as threads:
            self._scenes = dict(zip(numbers, threads.map(self._scene, numbers), strict=True))
        self._scenes |= self._cloud_scenes
        self._hulls = [hull for scene in self._scenes.values() for hull in scene.hulls]
        self._margin = label_margin(self._hulls)
        self._odds = {share: self._odds_of(share) for share in (*SHARES, "rejected")}
        self._reviewed = any(len(scene.points["rejected"]) for scene in self._scenes.values())

    def _scene(self, number: int) -> TrainingScene:
        piece = self._pieces[number]
        return self._scenes.get(number) or TrainingScene(**vars(piece.read()), kind=piece.kind)

    def _draw(self, side: int, mistakes: list[Spot], rng: np.random.Generator) -> Crop:
        share = rng.choice(list(SHARES), p=list(SHARES.values()))
        if share == "mistake" and self._reviewed and rng.random() < 0.5:
            share = "rejected"
        again = share == "mistake" and mistakes
        spot = mistakes[rng.integers(len(mistakes))] if again else self._spot(share, rng)
        wisp = spot if spot[3] else None
        number, row, col, _ = self._spot("water", rng) if wisp else spot
        scene = self._scenes[number]
        # Resampling blurs, so some crops keep the sensor's own pixels.
        warped, zoom = rng.random() < (0.7 if scene.kind == "labelled" else 0.5), 1.0
        if warped:
            zoom = log_uniform(rng, *(COARSE_ZOOMS if rng.random() < COARSE_SHARE else ZOOMS))
        view = augment.random_view(rng, zoom, warped)
        if warped:
            view = view @ (np.eye(2) + 0.08 * rng.standard_normal((2, 2)))
        centre = np.round(view @ rng.uniform(-0.3, 0.3, 2) * side + (row, col))
        grey = augment.averaged(scene.grey, view, centre, side)
        classes = augment.resample(scene.classes, view, centre, side, 0, "mirror")
        classes[classes == SHIP] = 0  # the nearest pixel would give ragged hulls
        if scene.kind == "labelled":
            cover = augment.averaged(scene.ship_mask, view, centre, side) / 255
            classes[cover > 0.5 * min(1, zoom + 0.2)] = SHIP  # a tiny ship keeps its rim

        at_sea = bool((classes >= WATER).mean() > 0.9)
        level, noise = relight(
            grey, classes, scene, at_sea, Fleet(self._hulls, zoom, rng, self._margin)
        )
        cloudy = 0.05 if not at_sea else 0.3 if scene.kind == "labelled" else 0.12
        clouded = bool(self._clouds) and bool(wisp or rng.random() < cloudy)
        if clouded:
            number = wisp[0] if wisp else -1 - int(rng.integers(len(self._clouds)))
            cloud, place = self._clouds[-1 - number], np.array(wisp[1:3]) if wisp else None
            centre, view = augment.lay_cloud(grey, classes, cloud, rng, place)
        if rng.random() < 0.2:
            augment.refocus(grey, rng)
        grey += noise * rng.standard_normal(grey.shape, np.float32)
        if rng.random() < 0.04:
            augment.cut_nodata_edge(grey, classes, level - rng.uniform(0, 6), rng)
        if rng.random() < 0.3:
            np.round(grey, out=grey)
        origin = Origin((number, centre[0], centre[1], clouded), view.tolist())
        return Crop(grey.clip(0, 255), classes, origin)

    def _spot(self, share: str, rng: np.random.Generator) -> Spot:
        numbers, odds = list(self._scenes), self._odds[share]
        number = numbers[rng.choice(len(numbers), p=odds)]
        points = self._scenes[number].points.get(share, np.empty(0))
        shape = self._scenes[number].grey.shape
        row, col = rng.choice(points) if len(points) else rng.uniform(0, shape)
        return number, row, col, False

    def _odds_of(self, share: str) -> np.ndarray:
        """The labelled scenes count as one source, and so does each folder of the others."""
        sizes, sources = [], []
        for number, scene in self._scenes.items():
            sizes.append(len(scene.points[share]) if share in scene.points else scene.grey.size)
            apart = scene.kind != "labelled" and number >= 0
            sources.append(f"{scene.kind} {apart and self._pieces[number].image.parent}")
        source = np.unique(sources, return_inverse=True)[1]
        counts = np.array(sizes if any(sizes) else [s.grey.size for s in self._scenes.values()])
        totals = np.bincount(source, counts)[source]
        weights = [SOURCE_WEIGHTS.get(scene.kind, 1) for scene in self._scenes.values()]
        odds = weights * counts / np.maximum(totals, FEWEST_POINTS)
        return odds / odds.sum()


def relight(
    grey: np.ndarray, classes: np.ndarray, scene: TrainingScene, at_sea: bool, fleet: Fleet
) -> tuple[float, float]:
    """Adds ships and changes the light. Returns the sea's level, and the noise to add."""
    rng = fleet.rng
    sea_level = float(np.median(grey)) if at_sea else scene.sea_level
    # Calm sea is stretched harder than a port, and rough sea, or land with no sea, less hard.
    room = (10 if at_sea else 240) / max(1, np.percentile(grey, 90 if at_sea else 98) - sea_level)
    least = 0.35 if scene.kind in ("land", "unlabelled") else 0.55
    gains = (
        (least, float(np.clip(room, 1.8, 6 if at_sea else 3))) if scene.stretched else (0.7, 1.4)
    )
    gain, noise = log_uniform(rng, *gains), log_uniform(rng, 0.3, 3) * (rng.random() < 0.2)

    # Along a beach, a moored ship would look like surf.
    if scene.kind == "labelled" and not at_sea and rng.random() < 0.6:
        for _ in range(rng.integers(1, 4 + grey.size // 3000)):
            moor_ship(grey, classes, fleet, sea_level)
    if (classes == WATER).any() and rng.random() < (0.7 if at_sea else 0.5):
        for _ in range(rng.integers(1, 2 + grey.size // 2000)):
            paste_ship(grey, classes, fleet, max(5, 9 / gain), noise / gain)

    above, gamma = (grey - sea_level) / 100, 1 if at_sea else log_uniform(rng, 0.75, 1.3)
    if not at_sea and rng.random() < 0.5:  # other paint and other ground, on the same shapes
        above *= np.exp(0.3 * augment.smooth_field(len(grey), log_uniform(rng, 6, 30), rng))
    level = sea_level + (rng.uniform(-5, 5) if rng.random() < 0.8 else rng.uniform(-16, 50))
    grey[:] = level + 100 * gain * np.sign(above) * np.abs(above) ** gamma
    return level, noise
