"""Stand-ins for CuPy and TensorRT. They prove our side of each call, and nothing about a GPU.

Kernels run as their host build and graphs run on the CPU. What a GPU would get wrong silently
raises here: see `machine.py`. test_real_names.py checks their public names against the real ones.
"""

import sys

from standins import cupy, cupyx, machine, tensorrt

BACKEND_MODULES = [
    f"shipdet_engine.engine.backends.{name}" for name in ("tensorrt", "tensorrt_plan")
]


def install(monkeypatch):
    monkeypatch.setattr(machine, "NOW", machine.Machine())
    for name, module in (("cupy", cupy), ("cupyx", cupyx), ("tensorrt", tensorrt)):
        monkeypatch.setitem(sys.modules, name, module)
    return machine.NOW
