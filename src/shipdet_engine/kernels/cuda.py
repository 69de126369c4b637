"""A CUDA GPU, through CuPy."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.kernels.device import PIXEL_TYPES, Array, Host

SOURCES = ("portable.h", "statistics.cu", "cells.cu", "tiles.cu", "windows.cu", "labelling.cu")
OPTIONS = ("--std=c++17", "--fmad=false")
FOR_EACH_PIXEL_TYPE = "cell_statistics", "survey_value", "mark_fill", "gather_tile"
KERNELS = (
    *(f"{name}<{c}>" for name in FOR_EACH_PIXEL_TYPE for c in PIXEL_TYPES.values()),
    *("stitch_tile", "count_cells", "measure_rises", "mark_cells", "pick_probes", "survey_cells"),
    *("place_windows", "gather_windows", "scatter_windows"),
    *("link_runs", "find_roots", "measure_runs", "merge_blobs"),
)
BLOCK = 256
MOST_BLOCKS = 1024  # one for each row of a tile; the kernels stride over any more items
STAGING_BYTES = 8 << 20
# A launch copies its arguments' bytes unchecked, so each gets its parameter's exact width.
WIDTHS: dict[type, Any] = {int: np.int64, bool: np.int64, float: np.float64, type(None): np.uint64}


def source_text() -> str:
    """One text with no includes, so that CuPy's cache notices a change to any of it."""
    return "\n".join((Path(__file__).with_name("src") / name).read_text() for name in SOURCES)


def why_no_gpu() -> str | None:
    try:
        if "cupy" not in sys.modules:
            ctypes.CDLL("libcuda.so.1")  # importing CuPy only to learn this takes a second
        import cupy
    except OSError:
        return "no NVIDIA driver is installed"
    except ImportError as error:
        if error.name != "cupy":
            return f"CuPy does not import ({' '.join(str(error).split())[:200]})"
        return "CuPy is not installed (install the cuda12 or cuda13 extra)"
    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CUDA sees no GPU"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CUDA sees no GPU ({error})"


def has_gpu() -> bool:
    """Even one that CuPy cannot use, or is not there to use."""
    try:
        return not why_no_gpu() or ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


class Gpu:
    """The calling thread's current GPU, which every thread that works for it then selects."""

    is_gpu = True

    def __init__(self) -> None:
        import cupy
        import cupyx

        self.xp: Any = cupy
        self.index: int = cupy.cuda.runtime.getDevice()
        properties = cupy.cuda.runtime.getDeviceProperties(self.index)
        self.name = f"{properties['name'].decode()} (sm_{properties['major']}{properties['minor']})"
        self._integrated = bool(properties["integrated"])
        module = cupy.RawModule(code=source_text(), options=OPTIONS, name_expressions=KERNELS)
        self._kernels = {name: module.get_function(name) for name in KERNELS}
        self._staging = [
            (cupyx.empty_pinned(STAGING_BYTES, np.uint8), cupy.cuda.Event(disable_timing=True))
            for _ in range(2)
        ]
        self._staging_lock = threading.Lock()

    def launch(self, kernel: str, work: int, *arguments: Array | int | float | None) -> None:
        blocks = min(MOST_BLOCKS, 1 + work // BLOCK)
        typed = [
            WIDTHS[type(each)](each or 0) if type(each) in WIDTHS else each for each in arguments
        ]
        self._kernels[kernel]((blocks,), (BLOCK,), tuple(typed))

    def upload(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return self.xp.ascontiguousarray(array)
        uploaded = self.xp.empty(array.shape, array.dtype)
        source = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        target = uploaded.reshape(-1).view(np.uint8)
        stream = self.xp.cuda.get_current_stream()
        # The host fills one pinned buffer while the GPU drains the other.
        with self._staging_lock:
            for turn, start in enumerate(range(0, len(source), STAGING_BYTES)):
                chunk = source[start : start + STAGING_BYTES]
                pinned, drained = self._staging[turn % 2]
                drained.synchronize()
                pinned[: len(chunk)] = chunk
                target[start : start + len(chunk)].set(pinned[: len(chunk)], stream)
                drained.record(stream)
        return uploaded

    def download(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def new_stream(self) -> Any:
        with self.xp.cuda.Device(self.index):
            return self.xp.cuda.Stream(non_blocking=True)

    @contextmanager
    def finishing(self, stream: Any) -> Iterator[None]:
        with self.xp.cuda.Device(self.index), stream:
            try:
                yield
            finally:
                stream.synchronize()

    def free_memory(self) -> int:
        self.xp.get_default_memory_pool().free_all_blocks()
        # A Jetson shares the CPU's memory, where CUDA counts the page cache as taken.
        return Host().free_memory() if self._integrated else self.xp.cuda.runtime.memGetInfo()[0]
