"""Scenes and patches with their ship masks, in the layouts that data sets come in."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.listing import list_scenes
from shipdet_engine.scene.scene import open_scene

NOT_SCENES = ("mask", "instances")
LEAST_JUDGED = 32 * 32
PICTURES = ("PNG", "JPEG", "BMP")


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path
    is_patch: bool = False

    def scene(self, band: int | str | None) -> Path | np.ndarray:
        """What to detect on. Patch sets hold grey pictures that were saved in colour."""
        return _as_grey(self.image) if self.is_patch and band is None else self.image

    def truth(self, rows: slice = slice(None)) -> np.ndarray:
        with closing(open_scene(_as_mask(self.mask))) as mask:
            strip = mask.source.read(*rows.indices(mask.source.shape[0])[:2])
        ships = (strip.pixels > 0) & (strip.valid is None or strip.valid)
        if ships.size >= LEAST_JUDGED and ships.mean() > 0.5:
            raise SceneError(f"{self.mask}: over half of it is ship; its background must be 0")
        return ships

    def misfit(self, band: int | str | None) -> str | None:
        """Why it must be left out, if so. Published sets have a few masks of the wrong size."""
        image, mask = shape_of(self.image, band), shape_of(self.mask)
        sizes = "{} x {}, but its image is {} x {}".format(*mask[::-1], *image[::-1])
        return None if image == mask else f"{self.mask}: left out: it is {sizes}"


def shape_of(path: Path, band: int | str | None = None) -> tuple[int, int]:
    """From the header alone."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            return image.height, image.width
    except (OSError, Image.DecompressionBombError):
        with closing(open_scene(path, band)) as scene:
            return scene.source.shape


def splits_of(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("idx*/*.txt"))}


def find_pairs(paths: Iterable[Path], split: str | None = None) -> list[Pair]:
    pairs = []
    for path in paths:
        if (path / "images").is_dir() and (path / "masks").is_dir():
            pairs += _patches(path, split)
        elif split:
            raise SceneError(f"{path}: only a folder with images/ and masks/ has splits")
        else:
            pairs += _whole_scenes(path)
    return pairs


def _rasters_in(path: Path) -> list[Path]:
    files, faults = list_scenes([path])
    if faults:
        raise faults[0]
    return files


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in _rasters_in(folder):
        if named.setdefault(name := path.stem.removesuffix("_pixels0"), path) != path:
            raise SceneError(f"{path}: has the same name as {named[name]}")
    return named


def _patches(folder: Path, split: str | None) -> list[Pair]:
    images, masks = _by_name(folder / "images"), _by_name(folder / "masks")
    lists = splits_of(folder)
    if split and split not in lists:
        raise SceneError(f"{folder}: has no split {split}; it has {', '.join(lists) or 'none'}")
    listed = lists.get(split or "test")
    names = listed.read_text(encoding="utf-8-sig").split() if listed else list(images)
    for name in names:
        if name not in images or name not in masks:
            raise SceneError(f"{folder}: {name} has no {'mask' if name in images else 'image'}")
    return [Pair(images[name], masks[name], is_patch=True) for name in names]


def _whole_scenes(path: Path) -> list[Pair]:
    pairs = []
    for scene in _rasters_in(path):
        if scene.stem in NOT_SCENES or scene.stem.endswith(".truth"):
            continue
        if not scene.is_file():
            raise SceneError(f"{scene}: no such file")
        names = [
            f"{stem}.{kind}" for stem in (f"{scene.stem}.truth", "mask") for kind in ("tif", "png")
        ]
        mask = next((each for each in map(scene.with_name, names) if each.exists()), None)
        if mask is None:
            raise SceneError(f"{scene}: has no mask beside it: none of {', '.join(names)}")
        pairs.append(Pair(scene, mask))
    return pairs


def _as_mask(path: Path) -> Path | np.ndarray:
    """In a picture, ship is what is neither black nor transparent. A palette may have no black."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            if image.format != "JPEG" and image.mode not in ("RGB", "RGBA", "LA", "P"):
                return path
            colours = np.asarray(image.convert("RGBA"))
            least = 127 if image.format == "JPEG" else 0  # above its ringing
            ships = (colours[..., :3].max(axis=2) > least) & (colours[..., 3] > 0)
            return np.asarray(image) if image.mode == "P" and ships.all() else ships
    except (OSError, Image.DecompressionBombError):
        return path


def _as_grey(path: Path) -> Path | np.ndarray:
    """A colour picture as its luminance. Anything else is left to the raster reader."""
    try:
        with Image.open(path, formats=PICTURES) as image:
            return np.asarray(image.convert("L")) if image.mode in ("RGB", "RGBA", "P") else path
    except (OSError, Image.DecompressionBombError):
        return path
