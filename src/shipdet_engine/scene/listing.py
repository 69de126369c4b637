"""The scenes that a list of files and folders stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.origin import RASTER_SUFFIXES, Origin

SUFFIXES = set(RASTER_SUFFIXES)
ENVI_SUFFIXES = {"", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi"}
OUR_OUTPUTS = (".mask.tif", ".logits.tif", ".chips")


def find_scenes(arguments: Iterable[str | Path]) -> tuple[list[Origin], list[SceneError]]:
    """Each scene once, in the order given, and a fault for whatever had to be left out."""
    scenes: dict[str, Origin] = {}
    faults: list[SceneError] = []
    for given in map(Origin.of, arguments):
        paths, more = list_scenes([given.path]) if given.path else ([], [])
        faults += more
        for origin in map(Origin.of, paths) if given.path else [given]:
            scenes.setdefault(origin.identity, origin)
    return list(scenes.values()), faults


def list_scenes(paths: Iterable[Path]) -> tuple[list[Path], list[SceneError]]:
    """Each scene once, in the order given, and what was wrong with any folder."""
    scenes: dict[str, Path] = {}
    faults: list[SceneError] = []
    for path in paths:
        found = list(_in_folder(path, faults)) if path.is_dir() else [path]
        if not found:
            faults.append(SceneError(f"{path}: the folder holds no scenes"))
        for scene in found:
            scenes.setdefault(os.path.realpath(scene), scene)
    return list(scenes.values()), faults


def _in_folder(top: Path, faults: list[SceneError]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        faults.append(SceneError(f"{error.filename}: {error.strerror}"))

    for folder, subfolders, files in os.walk(top, onerror=unreadable):
        names = {name.lower() for name in files}
        subfolders[:] = sorted(name for name in subfolders if not _passed_over(name, names))
        for name in sorted(files):
            path = Path(folder, name)
            has_header = {f"{path.stem}.hdr".lower(), f"{name}.hdr".lower()} & names
            is_scene = path.suffix.lower() in SUFFIXES | (ENVI_SUFFIXES if has_header else set())
            if is_scene and not _passed_over(name, names):
                yield path


def _passed_over(name: str, neighbours: set[str]) -> bool:
    return name.startswith(".") or any(
        name.endswith(suffix) and f"{name.removesuffix(suffix)}.run.json".lower() in neighbours
        for suffix in OUR_OUTPUTS
    )
