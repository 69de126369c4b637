"""Tells whether a run record is a scene's own, and whether the scene has changed since."""

import hashlib
import os
from pathlib import Path

from shipdet_engine.results.record import RunRecord
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.scene import Scene

SAMPLE_BLOCKS, BLOCK_BYTES = 64, 16_384


def relative_path(origin: Origin, folder: Path) -> str | None:
    """From the output folder. It stays the same when an archive moves with its results."""
    return os.path.relpath(origin.identity, os.path.realpath(folder)) if origin.path else None


class Identity:
    def __init__(self, origin: Origin, scene: Scene, folder: Path) -> None:
        files = sorted({path.resolve() for path in scene.files if path.is_file()})
        stats = [(path.name, path.stat()) for path in files]
        self.version = [
            sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats),
            scene.remote_version,
            origin.name,
        ]
        self.as_record = {
            "path": origin.identity,
            "relative_path": relative_path(origin, folder),
            "sample_sha256": _sample_hash(files),
        }

    def owns(self, record: RunRecord | None) -> bool:
        """By its path, or else by its content if it has moved, or was copied with its results."""
        if record is None:
            return False
        then, now = record["scene"], self.as_record
        same = {name for name, value in now.items() if value and then.get(name) == value}
        moved = "relative_path" in same or not os.path.lexists(then["path"])
        return "path" in same or ("sample_sha256" in same and moved)


def _sample_hash(files: list[Path]) -> str | None:
    """Of the sizes and of a megabyte spread over the files, which takes about a millisecond."""
    digests = []
    for path in files:
        size = path.stat().st_size
        digest = hashlib.sha256(f"{path.name} {size}".encode(errors="replace"))
        step = max(BLOCK_BYTES, size * len(files) // SAMPLE_BLOCKS)
        with path.open("rb") as file:
            for start in range(0, size, step):
                digest.update(os.pread(file.fileno(), BLOCK_BYTES, start))
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() if files else None
