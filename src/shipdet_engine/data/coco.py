"""Labels as a COCO file of polygons or run lengths."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely

from shipdet_engine.data.labels import SHIP, drawn, read_as, read_json, version_of
from shipdet_engine.errors import SceneError

SHIP_WORDS = re.compile(r"ship|vessel|boat", re.IGNORECASE)
BAND_NAME = re.compile(r"(^|[\W_])(B\d\d?A?|NIR|SWIR\d?)([\W_]|$)", re.IGNORECASE)
Entry = dict[str, Any]


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json" and {"images", "annotations"} <= set(read_json(path))


class Coco:
    def __init__(self, path: Path, version: tuple[int, int]) -> None:
        self.path, content = path, read_json(path)
        self._ships: dict[Any, list[Entry]] = defaultdict(list)
        wanted = self._ship_categories(content)
        for annotation in content["annotations"]:
            if annotation.get("category_id") in wanted:
                if not annotation.get("segmentation"):
                    raise SceneError(f"{path}: a ship has only a box; export it with segmentation")
                self._ships[annotation["image_id"]].append(annotation["segmentation"])
        # A Windows path takes either kind of slash.
        self.images = {PureWindowsPath(each["file_name"]): each for each in content["images"]}
        self._by_stem: dict[str, list[PureWindowsPath]] = defaultdict(list)
        for name in self.images:
            self._by_stem[name.stem].append(name)
        self._unlisted = set(self._ships) - {each["id"] for each in content["images"]}

    def labels_for(self, image: Path) -> "CocoLabels | None":
        """Those listed under its name. Labels of just one picture also serve its other bands."""
        with read_as("COCO", self.path):
            names = self._by_stem.get(image.stem, [])
            if len(names) > 1:
                names = [name for name in names if PureWindowsPath(image).match(str(name))]
            if len(names) == 1 and not self._unlisted:
                entry = self.images[names[0]]
                return CocoLabels(self.path, _shape(entry), self._ships.get(entry["id"], []))
            shapes = {_shape(each) for each in self.images.values()}
            if len(shapes) == 1 and len(self._ships) == 1 and (names or self._may_be_band(image)):
                [ships] = self._ships.values()
                return CocoLabels(self.path, shapes.pop(), ships, borrowed=True)
            if self._unlisted:
                raise ValueError(f"it labels an image {min(self._unlisted)} that it does not list")
            return None

    def _may_be_band(self, image: Path) -> bool:
        """Beside the very picture that was labelled, another may as well be of another place."""
        is_beside = any(image.with_name(name.name).exists() for name in self.images)
        return bool(BAND_NAME.search(image.stem)) or not is_beside

    def _ship_categories(self, content: Entry) -> set[Any]:
        used = {annotation.get("category_id") for annotation in content["annotations"]}
        kinds = [each for each in content.get("categories", []) if each["id"] in used]
        ships = {
            k["id"] for k in kinds if SHIP_WORDS.search(f"{k['name']} {k.get('supercategory')}")
        }
        grouped = any(SHIP_WORDS.search(str(kind.get("supercategory"))) for kind in kinds)
        if len(used) < 2:
            return used
        if ships == used or grouped:
            return ships
        names = ", ".join(str(kind["name"]) for kind in kinds)
        raise SceneError(f'{self.path}: of {names}, give the ships the supercategory "ship"')


def read_coco(path: Path) -> Coco:
    with read_as("COCO", path):
        return _cached(path, version_of(path))


_cached = lru_cache(maxsize=16)(Coco)


class CocoLabels:
    """`borrowed` says that they were drawn on another picture of the scene."""

    def __init__(
        self, path: Path, shape: tuple[int, int], ships: list[Any], borrowed: bool = False
    ) -> None:
        self._path, self.shape, self._ships, self.borrowed = path, shape, ships, borrowed

    def classes(self, top: int, bottom: int) -> np.ndarray:
        with read_as("COCO", self._path):
            rings = [ring for ship in self._ships if isinstance(ship, list) for ring in ship]
            polygons = [
                (shapely.Polygon(np.reshape(ring, (-1, 2))), SHIP) for ring in rings if ring
            ]
            classes = drawn(polygons, top, bottom, self.shape[1])
            for ship in (each for each in self._ships if not isinstance(each, list)):
                rows, cols = self._pixels_of(ship)
                inside = (rows >= top) & (rows < bottom)
                classes[rows[inside] - top, cols[inside]] = SHIP
        return classes

    def _pixels_of(self, ship: Entry) -> tuple[np.ndarray, np.ndarray]:
        """Runs go down the columns, and are background and ship by turns."""
        counts = ship["counts"]
        runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
        height, width = self.shape
        if tuple(ship["size"]) != self.shape or runs.min() < 0 or runs.sum() > height * width:
            raise ValueError(f"a ship's runs do not fit its image of {width} x {height}")
        lengths, gaps_before = runs[1::2], np.cumsum(runs[::2])[: len(runs) // 2]
        cols, rows = np.divmod(np.repeat(gaps_before, lengths) + np.arange(lengths.sum()), height)
        return rows, cols


def _shape(image: Entry) -> tuple[int, int]:
    return int(image["height"]), int(image["width"])


def _unpacked(text: str) -> list[int]:
    """Signed numbers in groups of five bits. From the fourth, each adds to the last but one."""
    runs: list[int] = []
    number = bits = 0
    for code in (ord(character) - 48 for character in text):
        number, bits = number | (code & 31) << bits, bits + 5
        if not code & 32:
            number -= (code & 16) << (bits - 4)
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs
