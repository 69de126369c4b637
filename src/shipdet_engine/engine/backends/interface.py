"""What the engine needs of a runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from shipdet_engine.errors import BackendError
from shipdet_engine.kernels.device import Array, Device

if TYPE_CHECKING:
    from onnx import ModelProto


class OutOfMemoryError(BackendError):
    """The device cannot hold this many lanes at this batch size."""


class StalePlanError(BackendError):
    """The runtime refuses a plan that it did not make."""


@dataclass(frozen=True)
class Lane:
    """A copy of the network's buffers. `run` turns `tiles` into logits, good until the next run."""

    tiles: Array  # the graph's input, in FP32
    run: Callable[[], Array]
    stream: Any = None
    owners: tuple[object, ...] = ()


class Backend(Protocol):
    name: str
    device: Device
    identity: str  # the runtime's version and the processor: all that a plan is tied to

    def compile(self, graph: "ModelProto", lanes: int) -> bytearray:
        """A plan for a graph whose batch size is fixed."""

    def load(self, plan: bytearray, lanes: int) -> list[Lane]: ...
