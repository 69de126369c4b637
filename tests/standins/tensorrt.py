"""As much of TensorRT as we use, under its own class and parameter names."""

import enum as _enum
import time as _time

import onnx as _onnx

from standins import cupy as _cupy
from standins import machine as _machine

__version__ = "0.stand-in"

NetworkDefinitionCreationFlag = _enum.IntEnum(
    "NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 5}
)
MemoryPoolType = _enum.IntEnum("MemoryPoolType", "WORKSPACE")
BuilderFlag = _enum.IntEnum("BuilderFlag", "TF32")
ProfilingVerbosity = _enum.IntEnum("ProfilingVerbosity", "DETAILED")
TensorIOMode = _enum.IntEnum("TensorIOMode", "INPUT")


class ILogger:
    Severity = _enum.IntEnum("Severity", "ERROR WARNING")


class ITimingCache:
    _data = b""

    def serialize(self):
        return self._data


class IBuilderConfig:
    profiling_verbosity = None
    _tf32 = True

    def set_memory_pool_limit(self, pool, pool_size):
        assert type(pool_size) is int

    def clear_flag(self, flag):
        self._tf32 = False

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._data = serialized_timing_cache
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return not cache._data.strip(b"t")

    def get_timing_cache(self):
        return self._cache


class INetworkDefinition:
    pass


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        assert not config._tf32
        if _machine.NOW.build_error and _machine.NOW.faulty in network._graph:
            self._logger.log(ILogger.Severity.WARNING, "only a warning")
            self._logger.log(ILogger.Severity.ERROR, _machine.NOW.build_error)
            return None
        _machine.NOW.counts["builds"] += 1
        _machine.NOW.counts["builds with timings"] += bool(config._cache._data)
        config._cache._data += b"t"
        return memoryview(bytes([_machine.NOW.plan_format]) + network._graph)


class ParserError:
    def desc(self):
        return "not ONNX"


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._graph = model
        return model.startswith(b"\x08")

    def get_error(self, index):
        return ParserError()


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        if serialized_engine[0] != _machine.NOW.plan_format:
            self._logger.log(ILogger.Severity.ERROR, "the plan is from another version")
            return None
        engine = ICudaEngine()
        engine._faulty = _machine.NOW.faulty in bytes(serialized_engine)
        engine._model = _onnx.load_from_string(bytes(serialized_engine[1:]))
        dimensions = engine._model.graph.input[0].type.tensor_type.shape.dim
        engine._shape = tuple(each.dim_value for each in dimensions)
        assert all(engine._shape), "a dynamic batch needs an optimisation profile"
        import onnxruntime as _ort  # a real GPU's machine may lack it

        options = _ort.SessionOptions()
        options.graph_optimization_level = _ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        engine._session = _ort.InferenceSession(bytes(serialized_engine[1:]), options)
        return engine


class ICudaEngine:
    num_io_tensors = 2

    @property
    def device_memory_size_v2(self):
        return self._shape[0] * _machine.NOW.context_bytes_per_tile

    def get_tensor_name(self, index):
        return (*self._model.graph.input, *self._model.graph.output)[index].name

    def get_tensor_shape(self, name):
        [end] = [e for e in (*self._model.graph.input, *self._model.graph.output) if e.name == name]
        return [each.dim_value for each in end.type.tensor_type.shape.dim]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == self.get_tensor_name(0) else None

    def create_execution_context(self):
        context = IExecutionContext()
        context._engine, context._addresses, context._warm = self, {}, False
        return context


class IExecutionContext:
    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        stream = _cupy._Stream._all[stream_handle]
        if stream._captured is None:
            self._run(stream)
        else:
            assert self._warm, "the first run allocates, which a capture forbids"
            stream._captured.append(self._run)
        return True

    def _run(self, stream):
        names = [self._engine.get_tensor_name(index) for index in range(2)]
        tiles, logits = (_machine.NOW.addresses[self._addresses[name]] for name in names)
        assert tiles.shape == self._engine._shape
        tiles._allocation.touch(stream, writing=False)
        logits._allocation.touch(stream, writing=True)
        [result] = self._engine._session.run(None, {names[0]: tiles._values})
        logits._values[...] = result + (_machine.NOW.wrong_by if self._engine._faulty else 0)
        self._warm = True
        _time.sleep(_machine.NOW.seconds_per_run)
