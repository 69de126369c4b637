"""Scenes and patches paired with their labels, in the layouts that data sets come in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from shipdet_engine.data.coco import CocoLabels, is_coco, read_coco
from shipdet_engine.data.geojson import read_polygons, scene_named_in
from shipdet_engine.data.labels import REJECTED, SHIP, UNDECIDED, Labels
from shipdet_engine.data.masks import PICTURES, Mask, shape_of
from shipdet_engine.data.splits import listed_names
from shipdet_engine.errors import SceneError
from shipdet_engine.scene.listing import list_scenes
from shipdet_engine.scene.origin import RASTER_SUFFIXES
from shipdet_engine.scene.products.product import mission_of

NOT_SCENES = ("mask", "instances")
JSON_SUFFIXES = (".json", ".geojson")
ALIKE = 0.01


@dataclass(frozen=True)
class Pair:
    """`mask` is the file that the image's mask is read or drawn from."""

    image: Path
    mask: Path
    is_patch: bool = False
    band: int | str | None = None  # a product's bands have grids of their own

    def scene(self, band: int | str | None) -> Path | np.ndarray:
        """What to detect on. Patch sets hold grey pictures that were saved in colour."""
        return _as_grey(self.image) if self.is_patch and band is None else self.image

    def truth(self, rows: slice = slice(None)) -> np.ndarray:
        return self._classes(rows) == SHIP

    def rejected(self, rows: slice = slice(None)) -> np.ndarray:
        """False alarms that a review rejected: the background most worth training on."""
        return self._classes(rows) == REJECTED

    def undecided(self, rows: slice = slice(None)) -> np.ndarray:
        """What a review left open, which counts as neither ship nor background."""
        return self._classes(rows) == UNDECIDED

    @property
    def origin(self) -> str:
        """The same for the bands of one scene, which share their labels."""
        own = self.mask.suffix.lower() == ".json" and not self._is_borrowed(self._labels())
        return str(self.image if own else self.mask)

    def misfit(self, band: int | str | None) -> str | None:
        """Why it must be left out, if so. Published sets have a few masks of the wrong size."""
        image, labels = shape_of(self.image, band), self._labels()
        down, across = np.log(np.divide(image, labels.shape))
        # Another picture of the same ground: at another scale, or in another projection.
        same_ground = min(abs(down - across), abs(down), abs(across)) < ALIKE
        if image == labels.shape or (self._is_borrowed(labels) and same_ground):
            return None
        sizes = "{} x {}, but its image is {} x {}".format(*labels.shape[::-1], *image[::-1])
        return f"{self.mask}: left out: it is {sizes}"

    def _labels(self) -> Labels:
        if self.mask.suffix.lower() not in JSON_SUFFIXES:
            return Mask(self.mask, self.is_patch)
        if not is_coco(self.mask):
            return read_polygons(self.mask, self.image, self.band)
        if labels := read_coco(self.mask).labels_for(self.image):
            return labels
        raise SceneError(f"{self.mask}: does not list {self.image.name} just once")

    def _classes(self, rows: slice) -> np.ndarray:
        labels = self._labels()
        shape = shape_of(self.image, self.band) if self._is_borrowed(labels) else labels.shape
        top, bottom = rows.indices(shape[0])[:2]
        if shape == labels.shape:
            return labels.classes(top, bottom)
        down, across = (
            ((np.arange(ours) + 0.5) * theirs / ours).astype(int)
            for ours, theirs in zip(shape, labels.shape, strict=True)
        )
        down = down[top:bottom]
        return labels.classes(down[0], down[-1] + 1)[np.ix_(down - down[0], across)]

    @staticmethod
    def _is_borrowed(labels: Labels) -> bool:
        return isinstance(labels, CocoLabels) and labels.borrowed


def find_pairs(
    paths: Iterable[Path], split: str | None = None, band: int | str | None = None
) -> list[Pair]:
    pairs = []
    for path in paths:
        if (path / "images").is_dir() and (path / "masks").is_dir():
            pairs += _patches(path, split)
        elif split:
            raise SceneError(f"{path}: only a folder with images/ and masks/ has splits")
        elif path.suffix.lower() in JSON_SUFFIXES:
            pairs += _listed_in_coco(path) if is_coco(path) else [Pair(_scene_of(path), path)]
        else:
            pairs += [Pair(scene, _labels_beside(scene)) for scene in _scenes_in(path)]
    return [replace(pair, band=band) for pair in pairs]


def _rasters_in(path: Path) -> list[Path]:
    files, faults = list_scenes([path])
    if faults:
        raise faults[0]
    return files


def _scenes_in(path: Path) -> list[Path]:
    is_product = path.is_dir() and any(mission_of(each.name) for each in path.iterdir())
    files = [path] if is_product else _rasters_in(path)
    return [each for each in files if each.stem not in NOT_SCENES and each.stem[-6:] != ".truth"]


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in _rasters_in(folder):
        if named.setdefault(name := path.stem.removesuffix("_pixels0"), path) != path:
            raise SceneError(f"{path}: has the same name as {named[name]}")
    return named


def _patches(folder: Path, split: str | None) -> list[Pair]:
    images, masks = _by_name(folder / "images"), _by_name(folder / "masks")
    listed = listed_names(folder, split)

    def names_in(line: str) -> list[str]:
        """One name, which may have a folder and an extension, or several with spaces between."""
        return [each for each in (line, PureWindowsPath(line).stem) if each in images][
            :1
        ] or line.split()

    names = list(images) if listed is None else [name for line in listed for name in names_in(line)]
    for name in names:
        if name not in images or name not in masks:
            raise SceneError(f"{folder}: {name} has no {'mask' if name in images else 'image'}")
    return [Pair(images[name], masks[name], is_patch=True) for name in names]


def _labels_beside(scene: Path) -> Path:
    if not scene.exists():
        raise SceneError(f"{scene}: no such file")
    stem, folder = scene.stem, scene.parent
    names = [f"{stem}.truth.tif", f"{stem}.truth.png", f"{stem}.labels.geojson"]
    names += ["mask.tif", "mask.png", "labels.geojson"]
    results_are_here = (folder / f"{stem}.run.json").exists()  # and STEM.geojson is one of them
    for name in [*names, *[f"{stem}.geojson"] * (not results_are_here)]:
        if (folder / name).exists():
            return folder / name
    for place in (folder, folder / "annotations", folder.parent / "annotations"):
        files = [path for path in sorted(place.glob("[!.]*.json")) if path.stem[-4:] != ".run"]
        fitting = [path for path in files if is_coco(path) and read_coco(path).labels_for(scene)]
        if len(fitting) > 1:
            raise SceneError(f"{scene}: both {fitting[0].name} and {fitting[1].name} label it")
        if fitting:
            return fitting[0]
    raise SceneError(f"{scene}: has no mask beside it: no {', '.join(names)} or COCO file for it")


def _listed_in_coco(path: Path) -> list[Pair]:
    # As CVAT, Roboflow and COCO itself lay them out.
    here, above, subset = path.parent, path.resolve().parents[1], path.stem.rpartition("_")[2]
    folders = (
        here,
        here / "images",
        above,
        above / "images",
        above / subset,
        above / "images" / subset,
    )
    pairs = []
    for name in read_coco(path).images:
        places = (folder / each for each in (name.as_posix(), name.name) for folder in folders)
        if not (image := next(filter(Path.is_file, places), None)):
            raise SceneError(
                f"{path}: its image {name.name} is not near it; give the scenes instead"
            )
        pairs.append(Pair(image, path, is_patch=True))
    return pairs


def _scene_of(path: Path) -> Path:
    """Where a review's download says that it was, or else beside the labels."""
    if named := scene_named_in(path):
        for scene in (Path(named), path.with_name(PureWindowsPath(named).name)):
            if scene.exists():
                return scene
        raise SceneError(f"{path}: its scene {named} is not there; put it beside this file")
    stem = path.stem.removesuffix(".labels")
    beside = [each for each in sorted(path.parent.iterdir()) if each.stem == stem]
    if scenes := [each for each in beside if each.suffix.lower() in RASTER_SUFFIXES]:
        return scenes[0]
    raise SceneError(f"{path}: no scene beside it is named {stem}; name it SCENE.labels.geojson")


def _as_grey(path: Path) -> Path | np.ndarray:
    """A colour picture as its luminance. Anything else is left to the raster reader."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            return np.asarray(image.convert("L")) if image.mode in ("RGB", "RGBA", "P") else path
    except (OSError, Image.DecompressionBombError):
        return path
