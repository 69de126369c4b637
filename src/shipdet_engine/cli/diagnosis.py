"""What this machine has, and whether each part of it gives right answers."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from shipdet_engine.bundled import bundled_engine
from shipdet_engine.engine.backends import NAMES, has_block_kernels, open_backend
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.choice import choose_runtime, load_network
from shipdet_engine.engine.loader import GraphLoader, lanes_for, precisions_for
from shipdet_engine.errors import BackendError
from shipdet_engine.format.folder import Engine
from shipdet_engine.kernels.cuda import Gpu, why_no_gpu
from shipdet_engine.kernels.device import Host, core_count
from shipdet_engine.kernels.selftest import check_kernels

HOW_TO_GET = {
    "openvino": "pip install openvino",
    "rasterio": "pip install rasterio",
    "torch": 'pip install ".[build]" in the project folder',
    "cupy": 'pip install ".[cuda12]" or ".[cuda13]" in the project folder, to match the driver',
    "tensorrt": "pip install tensorrt-cu12 or tensorrt-cu13; on a Jetson it comes with JetPack",
    "distributed": 'pip install ".[dask]" in the project folder',
}


@dataclass(frozen=True)
class Finding:
    subject: str
    status: str  # ok, absent or FAILED
    detail: str


def diagnose(engine_folder: Path | None = None) -> Iterator[Finding]:
    engine = Engine(engine_folder) if engine_folder else bundled_engine()
    machine = f"{platform.machine()}, {core_count()} cores"
    yield Finding("python", "ok", f"{platform.python_version()} on {machine}")
    yield _driver()
    yield from map(_library, HOW_TO_GET)

    yield _tried("host kernels", lambda: check_kernels(Host()))
    if cause := why_no_gpu():
        yield Finding("GPU kernels", "absent", cause)
    else:
        yield _tried("GPU kernels", lambda: check_kernels(Gpu()))

    for name in NAMES:
        try:
            backend = open_backend(name)
        except BackendError as error:
            installed = has_block_kernels() if name == "halide" else find_spec(name)
            installed = installed and (name != "tensorrt" or not cause)
            yield Finding(f"{name} backend", "FAILED" if installed else "absent", str(error))
        else:
            if name != "halide" or choose_runtime(engine, exact=True)[0].name != "openvino":
                yield from _networks(engine, backend)
    yield _tried("default backend", lambda: choose_runtime(engine)[0].identity)


def _networks(engine: Engine, backend: Backend) -> Iterator[Finding]:
    def check(precision: str) -> str:
        loader = GraphLoader(engine, backend, engine.dense_graph(backend.name, precision))
        error = loader.check(loader.load(lanes_for(backend.device, 1), batch=1))
        if engine.manifest.screen:
            load_network(engine, backend, loader.graph, lanes_for(backend.device, 1), screened=True)
        return f"{backend.identity} gives the recorded answer, to {error:.1g}"

    for precision in precisions_for(engine, backend):
        yield _tried(f"{backend.name} {precision}", partial(check, precision))


def _driver() -> Finding:
    release = Path("/etc/nv_tegra_release")
    if release.exists():
        return Finding(
            "NVIDIA driver",
            "ok",
            "Jetson Linux " + release.read_text().partition(", GCID")[0].strip("# "),
        )
    if shutil.which("nvidia-smi"):
        query = [
            "nvidia-smi",
            "--query-gpu=name,driver_version,memory.total",
            "--format=csv,noheader",
        ]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            return Finding("NVIDIA driver", "ok", "; ".join(answer.stdout.splitlines()))
    return Finding("NVIDIA driver", "absent", "needed only for a GPU; see docs/deployment.md")


def _library(name: str) -> Finding:
    try:
        return Finding(name, "ok", import_module(name).__version__)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return Finding(name, "absent", HOW_TO_GET[name])
        return Finding(name, "FAILED", f"installed, but does not import: {_one_line(error)}")


def _tried(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, "ok", check())
    except Exception as error:  # a broken driver fails in any way, and the rest must still be tried
        return Finding(subject, "FAILED", _one_line(error))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
