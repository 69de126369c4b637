"""Follows folders, and offers each scene once it is complete, and again whenever it changes."""

import fcntl
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from shipdet_engine.archive.outputs import KINDS, RECORD
from shipdet_engine.errors import SceneError
from shipdet_engine.scene.listing import find_scenes
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.products import landsat

QUIET_SECONDS = 1.0
RESTS_PER_LOOK = 4  # so that looking through a large archive takes a fifth of a core at most
Stamp = frozenset[tuple[Path, int, int]]  # each file, with its size and time


@dataclass(frozen=True)
class Arrivals:
    present: list[Origin]
    ready: set[Origin]
    faults: list[SceneError]


def watch(folders: list[str]) -> Iterator[Arrivals]:
    """It never ends."""
    watcher = Watcher(folders)
    while True:
        start = time.monotonic()
        arrivals = watcher.look()
        end = time.monotonic()
        rest_until = end + max(QUIET_SECONDS, RESTS_PER_LOOK * (end - start))
        if arrivals.ready or arrivals.faults:
            yield arrivals
        time.sleep(max(0, rest_until - time.monotonic()))


class Watcher:
    """A scene is complete when two looks find its files the same, and none is open for writing."""

    def __init__(self, folders: list[str]) -> None:
        for folder in map(Origin.of, folders):
            if not (folder.path and folder.path.is_dir()):
                raise SceneError(f"{folder}: only a folder can be watched")
        self._folders = folders
        self._seen: dict[Origin, Stamp] = {}
        self._offered: dict[Origin, Stamp] = {}
        self._faults: dict[str, int] = {}  # the number of looks in a row that found each

    def look(self) -> Arrivals:
        present, faults = find_scenes(self._folders)
        neighbours = cache(_by_stem)
        seen = {scene: _stamp(scene.path, neighbours) for scene in present if scene.path}
        ready = {
            scene
            for scene, stamp in seen.items()
            if stamp == self._seen.get(scene) != self._offered.get(scene)
            and any(size for _, size, _ in stamp)
            and not any(_is_open_for_writing(path) for path, _, _ in stamp)
        }
        self._offered = {
            s: seen[s] if s in ready else self._offered.get(s, frozenset()) for s in seen
        }
        self._seen = seen
        self._faults = {str(fault): self._faults.get(str(fault), 0) + 1 for fault in faults}
        lasting = [
            f for f in faults if self._faults[str(f)] == 2 and "holds no scenes" not in str(f)
        ]
        return Arrivals(present, ready, lasting)


def _stamp(path: Path, neighbours: Callable[[Path], dict[str, list[Path]]]) -> Stamp:
    """Of a product's whole folder, or of a file and its sidecars."""
    files = set()
    with suppress(OSError):  # it has just gone
        parts = (
            path.rglob("*")
            if path.is_dir()
            else [path, *neighbours(path.parent)[_landsat_id(path) or path.stem]]
        )
        for file in parts:
            with suppress(OSError):
                if file.is_file():
                    files.add((file, (stat := file.stat()).st_size, stat.st_mtime_ns))
    return frozenset(files)


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """a.tif.aux.xml is listed under a.tif.aux, a.tif and a."""
    files, ours = defaultdict(list), tuple(f".{kind}" for kind in (*KINDS, RECORD))
    for file in folder.iterdir():
        if not file.name.endswith(ours):
            stems = {file.name.rsplit(".", suffixes)[0] for suffixes in (1, 2, 3)}
            for stem in {_landsat_id(file)} - {""} or stems:
                files[stem].append(file)
    return files


def _landsat_id(path: Path) -> str:
    """Its bands may lie loose and arrive before its metadata, and must rest together."""
    return found[0] if (found := landsat.NAME.match(path.name)) else ""


def _is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. It answers only its owner, on a local disk."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        with path.open("rb") as file:
            # A writer that comes during the lease sends a signal, and the default one is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
