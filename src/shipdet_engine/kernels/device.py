"""What the pipeline needs of a processor, and the host as one."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from shipdet_engine.errors import SettingsError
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
    """The size of every pool: the least of this process's cores, its quota and OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = _visible_cores(), cpu_quota(), int(asked) if asked.isdecimal() else None
    return min(limit for limit in limits if limit)


def limit_threads(threads: int | None) -> None:
    """Caps the whole process. With no number, it only makes BLAS respect the quota."""
    if threads is not None:
        if not isinstance(threads, Integral) or threads < 1:
            raise SettingsError(f"threads {threads}: must be a whole number from 1 up")
        os.environ["OMP_NUM_THREADS"] = str(threads)
    if threads or core_count() < _visible_cores():
        from threadpoolctl import threadpool_limits

        # Libraries read the variable as they load, so those that have loaded must be told.
        os.environ["OMP_NUM_THREADS"] = str(core_count())
        threadpool_limits(core_count())


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """In whole cores, the tightest limit of this process's Linux control group and its parents."""
    quotas, mount = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # version 2
                top, names = mount, ["cpu.max"]
            elif "cpu" in controllers.split(","):
                top, names = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            below = Path(group.lstrip("/"))
            for folder in (below, *below.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    text = " ".join((top / folder / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas, default=None)


def _visible_cores() -> int:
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
