"""OpenVINO, on any CPU."""

import io
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import openvino

from shipdet_engine.engine.backends.interface import Lane, StalePlanError
from shipdet_engine.errors import BackendError
from shipdet_engine.kernels.device import Device, Host, core_count

if TYPE_CHECKING:
    from onnx import ModelProto


def settings(lanes: int) -> dict[str, Any]:
    return {
        "NUM_STREAMS": lanes,
        "INFERENCE_NUM_THREADS": core_count(),
        # Left alone, OpenVINO picks bf16 or f16 on processors that have them.
        "INFERENCE_PRECISION_HINT": "f32",
        # Pinned threads of two processes would share a core while others idled.
        "ENABLE_CPU_PINNING": False,
    }


def compiled(graph: bytes, lanes: int) -> Any:
    core = openvino.Core()
    try:
        return core.compile_model(core.read_model(graph), "CPU", settings(lanes))
    except RuntimeError as error:
        raise BackendError(f"OpenVINO cannot compile the graph: {error}") from None


class OpenVINO:
    name = "openvino"

    def __init__(self) -> None:
        self.device: Device = Host()
        self._core = openvino.Core()
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        version = openvino.__version__.partition("-")[0]
        self.identity = f"OpenVINO {version} on {processor}, {core_count()} cores"

    def compile(self, graph: "ModelProto", lanes: int) -> bytearray:
        plan = io.BytesIO()
        compiled(graph.SerializeToString(), lanes).export_model(plan)
        return bytearray(plan.getbuffer())

    def load(self, plan: bytearray, lanes: int) -> list[Lane]:
        shared = openvino.Tensor(np.frombuffer(plan, np.uint8), shared_memory=True)
        try:
            model = self._core.import_model(shared, "CPU", settings(lanes))
        except RuntimeError as error:
            raise StalePlanError(f"OpenVINO cannot load the plan: {error}") from None
        requests = [model.create_infer_request() for _ in range(lanes)]
        return [
            Lane(each.get_input_tensor().data, partial(_run, each), owners=(shared,))
            for each in requests
        ]


def _run(request: Any) -> np.ndarray:
    request.start_async()
    request.wait()
    return request.get_output_tensor().data
