"""PyTorch: the GPU path where TensorRT is absent. It also runs on a CPU."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType

import numpy as np
import onnx
import torch

from shipdet_engine.engine.backends.interface import Lane, OutOfMemoryError
from shipdet_engine.engine.backends.torch_graph import TorchGraph
from shipdet_engine.errors import BackendError
from shipdet_engine.kernels.cuda import Gpu, why_no_gpu
from shipdet_engine.kernels.device import Array, Device, Host, core_count

COMPILED = ", compiled"
Forward = Callable[[torch.Tensor], torch.Tensor]


@contextmanager
def true_fp32() -> Iterator[None]:
    """No TF32, and the fastest cuDNN algorithms. The process's own settings are put back."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    wanted: list[tuple[object, str, object]] = [(cudnn, "benchmark", True)]
    if hasattr(cudnn, "conv"):  # from PyTorch 2.9, which refuses a mix of the two ways
        wanted += [(each, "fp32_precision", "ieee") for each in (cudnn.conv, cudnn.rnn, matmul)]
    else:
        wanted += [(each, "allow_tf32", False) for each in (cudnn, matmul)]
    with ExitStack() as undo:
        for owner, name, value in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class PyTorch:
    name = "torch"

    def __init__(self) -> None:
        torch.set_num_threads(min(torch.get_num_threads(), core_count()))
        self._gpu = Gpu() if torch.cuda.is_available() and not why_no_gpu() else None
        self.device: Device = self._gpu or Host()
        # Tracing takes seconds in every process, which only a long run wins back.
        self._compiles = bool(self._gpu) and os.environ.get("SHIPDET_TORCH_COMPILE") == "1"
        place = self._gpu.name if self._gpu else "the CPU"
        self.identity = f"PyTorch {torch.__version__} on {place}" + COMPILED * self._compiles

    def compile(self, graph: onnx.ModelProto, lanes: int) -> bytearray:
        """The graph is its own plan; PyTorch keeps a cache of what it compiles."""
        return bytearray(graph.SerializeToString())

    def load(self, plan: bytearray, lanes: int) -> list[Lane]:
        model = onnx.load_from_string(bytes(plan))
        if self._gpu is None:
            # Its threads already fill every core, so a second lane would only take memory.
            return [host_lane(model)]
        shapes = _shapes_of(model)
        try:
            torch.cuda.empty_cache()
            forward = TorchGraph(model, f"cuda:{self._gpu.index}")
            if self._compiles:
                try:
                    compiled = compiled_apart(forward)
                    return [_captured_lane(self._gpu, compiled, shapes) for _ in range(lanes)]
                except torch._dynamo.exc.TorchDynamoException as error:  # as with no Triton
                    cause = str(error).partition("\n")[0]
                    logging.getLogger(__name__).warning("running without torch.compile: %s", cause)
                    self._compiles = False
                    self.identity = self.identity.removesuffix(COMPILED)
            return [_captured_lane(self._gpu, forward, shapes) for _ in range(lanes)]
        except torch.cuda.OutOfMemoryError as error:
            raise OutOfMemoryError(str(error).partition(" If reserved")[0]) from None
        except RuntimeError as error:
            raise BackendError(f"{self.identity} cannot run the graph: {error}") from None


def compiled_apart(forward: Forward) -> Forward:
    """PyTorch compiles one code object only eight times, so each graph gets a copy of its own."""

    def call(tiles: torch.Tensor) -> torch.Tensor:
        return forward(tiles)

    copy = FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
    return torch.compile(copy, dynamic=False, fullgraph=True)


def host_lane(model: onnx.ModelProto) -> Lane:
    forward, tiles = TorchGraph(model), np.zeros(_shapes_of(model)[0], np.float32)
    return Lane(tiles, lambda: forward(torch.from_numpy(tiles)).contiguous().numpy())


def _shapes_of(model: onnx.ModelProto) -> list[tuple[int, ...]]:
    ends = model.graph.input[0], model.graph.output[0]
    return [tuple(each.dim_value for each in end.type.tensor_type.shape.dim) for end in ends]


def _captured_lane(gpu: Gpu, forward: Forward, shapes: list[tuple[int, ...]]) -> Lane:
    """The network as a CUDA graph between two CuPy buffers, on a stream that both libraries use."""
    stream = gpu.new_stream()
    shared = torch.cuda.ExternalStream(stream.ptr, gpu.index)
    with gpu.finishing(stream):
        tiles, logits = (gpu.xp.zeros(shape, np.float32) for shape in shapes)
        source, target = torch.from_dlpack(tiles), torch.from_dlpack(logits)
    graph = torch.cuda.CUDAGraph()
    with true_fp32(), torch.no_grad():
        with gpu.finishing(stream), torch.cuda.stream(shared):
            for _ in range(2):  # compiling and choosing algorithms must be over before the capture
                target.copy_(forward(source))
        with torch.cuda.graph(graph, stream=shared, capture_error_mode="thread_local"):
            target.copy_(forward(source))

    def run() -> Array:
        with torch.cuda.stream(shared):
            graph.replay()
        return logits

    # A CUDA graph holds bare addresses, so the lane must keep their owners alive.
    return Lane(tiles, run, stream, owners=(forward,))
