"""Where caches live, and how files appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shipdet_engine.errors import OutputError


def cache_folder(name: str) -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("SHIPDET_CACHE") or user_cache / "shipdet-engine") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"{folder}: {error.strerror}; set SHIPDET_CACHE to a writable folder"
        ) from None
    return folder


def check_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise OutputError(f"{folder}: cannot be the output folder: {cause}") from None


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A hidden folder on the target's file system, so that a rename out of it is atomic."""
    folder = Path(tempfile.mkdtemp(prefix=".shipdet-", suffix=".partial", dir=target.parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_atomically(target: Path, data: bytes) -> None:
    with scratch_beside(target) as scratch:
        (scratch / "file").write_bytes(data)
        flush_to_disk(scratch / "file")
        (scratch / "file").replace(target)


def flush_to_disk(path: Path) -> None:
    """Else a power cut could keep a file's new name and lose its content."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
