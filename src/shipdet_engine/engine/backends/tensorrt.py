"""TensorRT, on CuPy's memory and streams."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tensorrt

from shipdet_engine.engine.backends.interface import (
    Lane,
    OutOfMemoryError,
    StalePlanError,
)
from shipdet_engine.engine.backends.tensorrt_plan import LOG, build_plan
from shipdet_engine.errors import BackendError
from shipdet_engine.format.tensorrt_rules import qdq_faults
from shipdet_engine.kernels.cuda import Gpu
from shipdet_engine.kernels.device import Array, Device
from shipdet_engine.storage import cache_folder, sha256


class TensorRT:
    name = "tensorrt"

    def __init__(self) -> None:
        self._gpu = Gpu()
        self.device: Device = self._gpu
        self._runtime = tensorrt.Runtime(LOG)
        self.identity = f"TensorRT {tensorrt.__version__} on {self._gpu.name}, {platform.machine()}"

    def compile(self, graph: onnx.ModelProto, lanes: int) -> bytearray:
        for fault in qdq_faults(graph):
            raise BackendError(f"the graph's INT8 is not in TensorRT's form: {fault}")
        timing_cache = cache_folder("plans") / f"{sha256(self.identity.encode())[:32]}.timings"
        # On a Jetson the free memory is the CPU's too, so half is left alone.
        workspace = self._gpu.free_memory() // (2 * lanes)
        return build_plan(graph.SerializeToString(), workspace, timing_cache)

    def load(self, plan: bytearray, lanes: int) -> list[Lane]:
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise LOG.failure("load the plan", StalePlanError)
        needed, free = lanes * engine.device_memory_size_v2, self._gpu.free_memory()
        if needed > free:
            raise OutOfMemoryError(
                f"the network needs {needed >> 20} MiB of GPU memory, and {free >> 20} MiB are free"
            )
        return [self._lane(engine) for _ in range(lanes)]

    def _lane(self, engine: Any) -> Lane:
        context = engine.create_execution_context()
        if context is None:
            raise LOG.failure("make a context", OutOfMemoryError)
        stream = self._gpu.new_stream()

        def enqueue() -> None:
            if not context.execute_async_v3(stream.ptr):
                raise LOG.failure("run the network")

        with self._gpu.finishing(stream):
            # CuPy's allocations are 512-byte aligned, and TensorRT asks for 256.
            buffers = {}
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
                is_input = engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT
                shape = tuple(engine.get_tensor_shape(name))
                buffers[is_input] = self._gpu.xp.zeros(shape, np.float32)
                if not context.set_tensor_address(name, buffers[is_input].data.ptr):
                    raise LOG.failure(f"bind {name}")
            tiles, logits = buffers[True], buffers[False]
            enqueue()  # the first run allocates, which a capture forbids
        with self._gpu.finishing(stream):
            launch = self._captured(enqueue, stream)

        def run() -> Array:
            launch()
            return logits

        # A CUDA graph holds bare addresses, so the lane must keep their owners alive.
        return Lane(tiles, run, stream, owners=(self._runtime, engine, context))

    def _captured(self, enqueue: Callable[[], None], stream: Any) -> Callable[[], None]:
        """The same work as one CUDA graph launch, where this network can be captured."""
        cuda_error = self._gpu.xp.cuda.runtime.CUDARuntimeError
        try:
            stream.begin_capture()
            try:
                enqueue()
            finally:
                graph = stream.end_capture()
        except (cuda_error, BackendError):
            return enqueue
        return lambda: graph.launch(stream)
