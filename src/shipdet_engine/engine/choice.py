"""Which backend and graph run an engine here, and as which kind of network."""

import logging
import platform
from contextlib import suppress
from pathlib import Path

from shipdet_engine.engine.backends import NAMES, open_backend
from shipdet_engine.engine.backends.interface import Backend, OutOfMemoryError
from shipdet_engine.engine.loader import GraphLoader, choose_graph, precisions_for
from shipdet_engine.engine.network import Dense, LogitSource
from shipdet_engine.engine.plans import PlanSlot
from shipdet_engine.engine.screen.loading import load_screener
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.errors import BackendError
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.manifest import Graph
from shipdet_engine.storage import keep_in_cache


def choose_runtime(
    engine: Engine, backend: str | None = None, precision: str | None = None, exact: bool = False
) -> tuple[Backend, Graph]:
    """The fastest, where they are not named. On a CPU, `exact` rules out INT8."""

    def blocks_gain() -> bool:
        from shipdet_engine.engine.blocks.loading import gains_by_blocks

        # Dense INT8 can beat the blocks' FP32, but windows in INT8 do not beat a screen in blocks.
        rival = "int8" in engine.graphs_for("openvino") and not (exact or engine.manifest.screen)
        graph = engine.graphs_for("halide").get(precision or ("int8" if rival else "fp32"))
        return graph is not None and gains_by_blocks(engine, graph)

    among = [name for name in NAMES if engine.graphs_for(name)]
    opened = open_backend(backend, among, blocks_gain)
    # On ARM, OpenVINO computes a quantised graph in floating point, which is only less exact.
    if (exact or platform.machine() in ("aarch64", "arm64")) and not opened.device.is_gpu:
        precision = precision or "fp32"
    graph = choose_graph(engine, opened, precision)
    if not precision and graph.precision == "int8":
        with suppress(OSError):
            return opened, _without_int8(engine, opened, _refusal(opened, graph).read_text())
    return opened, graph


def step_down(engine: Engine, backend: Backend, graph: Graph, error: BackendError) -> Graph:
    """The graph to run in place of an INT8 one that failed. Any other's failure is raised."""
    if graph.precision != "int8":
        raise error
    cause = str(error).partition("; try ")[0]
    if not isinstance(error, OutOfMemoryError):  # a build can take minutes to fail again
        keep_in_cache(_refusal(backend, graph), f"{cause} (in an earlier run)".encode())
    return _without_int8(engine, backend, cause)


def _refusal(backend: Backend, graph: Graph) -> Path:
    return PlanSlot(graph.sha256, backend.identity).path.with_suffix(".refused")


def _without_int8(engine: Engine, backend: Backend, cause: str) -> Graph:
    precision = next((each for each in precisions_for(engine, backend) if each != "int8"), "fp32")
    logging.getLogger(__name__).warning("using %s, since int8 failed: %s", precision, cause)
    return engine.dense_graph(backend.name, precision)


def load_network(
    engine: Engine,
    backend: Backend,
    graph: Graph,
    lanes: int,
    batch: int | None = None,
    screened: bool = False,
    fast: bool = False,
) -> tuple[LogitSource, Screener | None]:
    if backend.name == "halide":
        from shipdet_engine.engine.blocks.loading import load_blocks

        return load_blocks(engine, backend, graph, lanes, screened, fast)
    if screened:
        screener = load_screener(engine, backend, graph, lanes)
        return screener.network, screener
    return Dense(GraphLoader(engine, backend, graph).load(lanes, batch)), None
