"""Picks a backend. Nothing outside this package knows which one runs."""

import logging
from collections.abc import Callable, Collection
from importlib.util import find_spec

from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.errors import BackendError

NAMES = ("tensorrt", "halide", "openvino", "torch")


def open_backend(
    name: str | None = None,
    among: Collection[str] = NAMES,
    blocks_gain: Callable[[], bool] = lambda: False,
) -> Backend:
    """The named backend, or else the fastest one present. A named one is never replaced."""
    if name is not None:
        if name not in NAMES:
            raise BackendError(f"there is no backend {name}; choose from {', '.join(NAMES)}")
        return _open(name)
    causes: list[str] = []
    for candidate, needs_gpu in (
        ("tensorrt", True),
        ("torch", True),
        ("halide", False),
        ("openvino", False),
        ("torch", False),
    ):
        try:
            if candidate == "halide":
                if has_block_kernels() and blocks_gain():
                    return _in_place_of(causes, _open(candidate))
            elif candidate in among or not set(among) & set(NAMES):
                return _in_place_of(causes, _open(candidate, needs_gpu))
        except BackendError as error:
            causes.append(str(error))
    raise BackendError("; ".join(dict.fromkeys(causes)))


def _in_place_of(causes: list[str], backend: Backend) -> Backend:
    """A machine with a GPU is told why its best backend was passed over."""
    from shipdet_engine.kernels.cuda import has_gpu

    if causes and has_gpu():
        place = "GPU" if backend.device.is_gpu else "CPU"
        logging.getLogger(__name__).warning(
            "using %s on the %s: %s", backend.name, place, causes[0]
        )
    return backend


def has_block_kernels() -> bool:
    return find_spec("shipdet_engine.kernels._blocks") is not None


def _open(name: str, needs_gpu: bool = False) -> Backend:
    from shipdet_engine.kernels.cuda import why_no_gpu

    # The GPU is looked for first, since importing its runtimes takes seconds.
    if (needs_gpu or name == "tensorrt") and (cause := why_no_gpu()):
        raise BackendError(f"the {name} backend needs a GPU here: {cause}")
    try:
        backend = _start(name)
    except ImportError as error:
        cause = f"{error}; `shipdet-engine doctor` says how to get it"
        raise BackendError(f"the {name} backend is not installed: {cause}") from None
    except Exception as error:  # a missing NVRTC or a driver that is too old fails in any way
        raise BackendError(f"the {name} backend cannot start: {error}") from None
    if needs_gpu and not backend.device.is_gpu:
        raise BackendError(f"the {name} backend was built without CUDA")
    return backend


def _start(name: str) -> Backend:
    if name == "tensorrt":
        from shipdet_engine.engine.backends.tensorrt import TensorRT

        return TensorRT()
    if name == "halide":
        from shipdet_engine.engine.backends.halide import Halide

        return Halide()
    if name == "openvino":
        from shipdet_engine.engine.backends.openvino import OpenVINO

        return OpenVINO()
    from shipdet_engine.engine.backends.torch import PyTorch

    return PyTorch()
