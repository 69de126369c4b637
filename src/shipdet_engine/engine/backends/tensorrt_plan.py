"""Compiles an ONNX graph into a TensorRT plan, by one recipe for 10.3 to 11.x."""

from pathlib import Path

import tensorrt

from shipdet_engine.engine.backends.interface import OutOfMemoryError
from shipdet_engine.errors import BackendError
from shipdet_engine.storage import keep_in_cache


class Log(tensorrt.ILogger):
    """TensorRT returns None on failure, and tells only its logger why."""

    def __init__(self) -> None:
        tensorrt.ILogger.__init__(self)
        self.errors: list[str] = []

    def log(self, severity: "tensorrt.ILogger.Severity", message: str) -> None:
        if int(severity) <= int(tensorrt.ILogger.Severity.ERROR):
            self.errors.append(message)

    def failure(self, doing: str, kind: type[BackendError] = BackendError) -> BackendError:
        errors, self.errors = self.errors, []
        said = " ".join(errors).lower()
        if any(sign in said for sign in ("out of memory", "outofmemory", "insufficient")):
            kind = OutOfMemoryError
        return kind(f"TensorRT failed to {doing}: {errors[0] if errors else 'no cause given'}")


# TensorRT keeps the first logger that it is given for the life of the process.
LOG = Log()


def build_plan(graph: bytes, workspace_bytes: int, timing_cache: Path) -> bytearray:
    builder = tensorrt.Builder(LOG)
    # The graph's own types decide each layer's precision. The flag's value differs by version.
    typed = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(typed)
    parser = tensorrt.OnnxParser(network, LOG)
    if not parser.parse(graph):
        raise BackendError(f"TensorRT cannot parse the graph: {parser.get_error(0).desc()}")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, workspace_bytes)
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # FP32 means FP32
    config.profiling_verbosity = tensorrt.ProfilingVerbosity.DETAILED  # names layers in profilers
    timings = config.create_timing_cache(
        timing_cache.read_bytes() if timing_cache.exists() else b""
    )
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)

    LOG.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise LOG.failure("build a plan")
    keep_in_cache(timing_cache, bytes(config.get_timing_cache().serialize()))
    return bytearray(plan)
