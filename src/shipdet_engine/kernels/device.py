"""What the pipeline needs of a processor, and the host as one."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from shipdet_engine.kernels import _host  # type: ignore[attr-defined]

Array = Any  # of NumPy on the host, of CuPy on a GPU

PIXEL_TYPES: dict[np.dtype, str] = {
    np.dtype(np.uint8): "unsigned char",
    np.dtype(np.uint16): "unsigned short",
    np.dtype(np.int16): "short",
    np.dtype(np.float32): "float",
}


class Device(Protocol):
    xp: Any
    is_gpu: bool

    def launch(self, kernel: str, work: int, *arguments: Array | int | float | None) -> None:
        """Queue a kernel. `work`, about the number of items that it touches, sizes the launch."""

    def upload(self, array: Array) -> Array:
        """The array on this device, contiguous, and not copied if it is so already."""

    def download(self, array: Array) -> np.ndarray: ...

    def new_stream(self) -> Any: ...

    def free_memory(self) -> int: ...

    def finishing(self, stream: Any) -> AbstractContextManager[None]:
        """Queue this thread's work on the stream, and wait for it at the end of the block."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def system_bytes(listing: str, entry: str) -> int | None:
    """An entry of a Linux listing such as /proc/meminfo."""
    path = Path(listing)
    found = re.search(rf"^{entry}:\s*(\d+) kB", path.read_text(), re.M) if path.exists() else None
    return int(found[1]) * 1024 if found else None


class Host:
    """`threads` and `backwards` force a schedule, to show that no result depends on one."""

    xp: Any = np
    is_gpu = False
    WORK_PER_THREAD = 1 << 18  # less is done before a new thread has started

    def __init__(self, threads: int | None = None, backwards: bool = False) -> None:
        self._threads, self._backwards = threads, backwards

    def launch(self, kernel: str, work: int, *arguments: Array | int | float | None) -> None:
        threads = self._threads or min(core_count(), 1 + work // self.WORK_PER_THREAD)
        getattr(_host, kernel)(threads, self._backwards, *arguments)

    def upload(self, array: Array) -> np.ndarray:
        return np.ascontiguousarray(array if isinstance(array, np.ndarray) else array.get())

    def download(self, array: Array) -> np.ndarray:
        return np.array(array)

    def new_stream(self) -> None:
        return None

    def free_memory(self) -> int:
        return system_bytes("/proc/meminfo", "MemAvailable") or 0

    @contextmanager
    def finishing(self, stream: None) -> Iterator[None]:
        yield
