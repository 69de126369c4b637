"""Where caches live, how files appear whole or not at all, and how runs take turns on them."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from shipdet_engine.errors import OutputError


class BusyError(Exception):
    """Another process or thread holds the lock."""


def cache_folder(name: str) -> Path:
    """It need not exist."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SHIPDET_CACHE") or user_cache / "shipdet-engine") / name


def keep_in_cache(target: Path, data: bytes) -> None:
    """A cache only saves time, so one that is read-only or full stops nothing."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, data)
    except OSError as error:
        warn_of_cache(target.parent.parent, error.strerror)


@cache
def warn_of_cache(folder: Path, cause: str | None) -> None:
    """Once."""
    advice = "set SHIPDET_CACHE to a writable folder, or every start will be slow"
    logging.getLogger(__name__).warning(f"{folder}: cannot write the cache: {cause}; {advice}")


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


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the target's place only once it is whole."""
    with scratch_beside(target) as scratch:
        yield (draft := scratch / target.name)
        flush_to_disk(draft)
        draft.replace(target)


def write_atomically(target: Path, data: bytes) -> None:
    with replacing(target) as draft:
        draft.write_bytes(data)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """The system frees the lock if its holder is killed. Otherwise no file is left behind."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(path).acquire(blocking=wait)
    except Timeout:
        raise BusyError(path) from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # filelock sees this, and has any waiter open a new one


def flush_to_disk(path: Path) -> None:
    """Else a power cut could keep a file's new name and lose its content."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
