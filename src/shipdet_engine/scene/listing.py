"""The scenes that files, folders and URLs stand for. What could be one is listed or reported."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.origin import RASTER_SUFFIXES, Origin
from shipdet_engine.scene.products import landsat, sentinel2
from shipdet_engine.scene.products.packaging import ARCHIVE_SUFFIXES, LARGEST_METADATA
from shipdet_engine.scene.products.product import is_product, mission_of, product_name

ENVI_SUFFIXES = {"", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi"}
# These may hold scenes, in formats that are not read.
FOREIGN_SUFFIXES = (
    *(".nc", ".nc4", ".hdf", ".h5", ".he5", ".ntf", ".nitf", ".img", ".ecw", ".sid", ".pix"),
    *(".fits", ".npz", ".pgm", ".webp", ".gif", ".bsq", ".bil", ".bip", ".jpx", ".gtiff"),
    *(".7z", ".rar", ".tar.bz2", ".tar.xz", ".tif.gz", ".tiff.gz", ".jp2.gz"),
)
OUR_OUTPUTS = (".mask.tif", ".logits.tif", ".chips", ".downlink.zip")


def find_scenes(arguments: Iterable[str | Path]) -> tuple[list[Origin], list[SceneError]]:
    """Each scene once, in the order given, and a fault for whatever had to be left out."""
    scenes: dict[str, Origin] = {}
    faults: list[SceneError] = []
    for given in map(Origin.of, arguments):
        found = [given]
        if given.path:
            paths = _Search(faults, products=True).scenes_of(given.path)
            found = [Origin(str(p), product_name(p) if is_product(p) else None) for p in paths]
        for origin in found:
            if scenes.setdefault(origin.identity, origin) != origin and not origin.path:
                faults.append(SceneError(f"{origin}: given twice, with different queries"))
    return list(scenes.values()), faults


def list_scenes(paths: Iterable[Path]) -> tuple[list[Path], list[SceneError]]:
    """The same for the raster files alone, such as the images and masks of a labelled set."""
    scenes: dict[str, Path] = {}
    faults: list[SceneError] = []
    for path in paths:
        for scene in _Search(faults, products=False).scenes_of(path):
            scenes.setdefault(os.path.realpath(scene), scene)
    return list(scenes.values()), faults


class _Search:
    def __init__(self, faults: list[SceneError], products: bool) -> None:
        self._faults, self._products = faults, products
        self._seen: set[str] = set()

    def scenes_of(self, path: Path) -> list[Path]:
        known_faults = len(self._faults)
        found = list(self._in_folder(path)) if path.is_dir() else [path]
        if not found and len(self._faults) == known_faults:
            self._faults.append(SceneError(f"{path}: the folder holds no scenes"))
        return found

    def _in_folder(self, folder: Path) -> Iterator[Path]:
        """Links are followed, and a folder that is reached twice is searched once."""
        if (real := os.path.realpath(folder)) in self._seen:
            return
        self._seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            names = {entry.name.lower() for entry in entries}
            products, parts = _products_in(folder, entries) if self._products else ([], set())
        except OSError as error:
            self._faults.append(SceneError(f"{error.filename}: {error.strerror}"))
            return
        yield from products
        subfolders = []
        for entry in entries:
            if entry.name in parts or _passed_over(entry.name, names):
                continue
            if os.path.isdir(entry):  # noqa: PTH112 - this never raises
                subfolders.append(folder / entry.name)
            elif self._is_scene(folder / entry.name, names):
                yield folder / entry.name
        for subfolder in subfolders:
            yield from self._in_folder(subfolder)

    def _is_scene(self, path: Path, neighbours: set[str]) -> bool:
        name = path.name.lower()
        has_header = {f"{path.stem.lower()}.hdr", f"{name}.hdr"} & neighbours
        if name.endswith(RASTER_SUFFIXES) or (has_header and path.suffix.lower() in ENVI_SUFFIXES):
            return True
        if self._products and name.endswith(ARCHIVE_SUFFIXES):
            return True
        if self._products and name.endswith(FOREIGN_SUFFIXES):
            cause = "this format is not read; unpack it, or convert it with gdal_translate"
            self._faults.append(SceneError(f"{path}: {cause}"))
        elif path.is_symlink() and not os.path.exists(path):  # noqa: PTH110 - this never raises
            self._faults.append(SceneError(f"{path}: the link leads nowhere"))
        return False


def _products_in(folder: Path, entries: list[os.DirEntry[str]]) -> tuple[list[Path], set[str]]:
    """The products that a folder is or holds, and the names in it that are parts of them."""
    names = {entry.name for entry in entries}
    metadata = sorted(filter(mission_of, names))
    if folder.suffix == ".SAFE" or any(map(sentinel2.METADATA.fullmatch, metadata)):
        quicklooks = {name for name in names if name.endswith("-ql.jpg")}
        return [folder], sentinel2.PARTS | quicklooks | {"measurement", "preview"}
    parts = {"gap_mask"} if metadata else set()
    for name in metadata:
        with (folder / name).open(errors="replace") as file:
            named = set(re.findall(r'"([^"]+)"', file.read(LARGEST_METADATA).lower()))
        prefix = name[: -len("MTL.txt")]
        own = {each for each in names if each.startswith(prefix)}
        parts |= {each for each in own if each.lower() in named or landsat.PART.search(each)}
    # Several Landsat products can share one folder, and then each goes by its metadata file.
    alone = len(metadata) == 1 and metadata[0][: -len("_MTL.txt")] == folder.name
    return [folder] if alone else [folder / name for name in metadata], parts


def _passed_over(name: str, neighbours: set[str]) -> bool:
    """Hidden files, and the results of a run that finished or was killed."""
    stems = [name.removesuffix(suffix).lower() for suffix in OUR_OUTPUTS if name.endswith(suffix)]
    return name.startswith(".") or any(
        {f"{stem}.run.json", f".{stem}.partial"} & neighbours for stem in stems
    )
