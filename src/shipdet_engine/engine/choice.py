"""Which backend and graph run an engine here, and as which kind of network."""

from shipdet_engine.engine.backends import NAMES, open_backend
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.loader import GraphLoader, choose_graph
from shipdet_engine.engine.network import Dense, Network
from shipdet_engine.engine.screen.loading import load_screener
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.manifest import Graph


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
    if exact and not opened.device.is_gpu:
        precision = precision or "fp32"
    return opened, choose_graph(engine, opened, precision)


def load_network(
    engine: Engine,
    backend: Backend,
    graph: Graph,
    lanes: int,
    batch: int | None = None,
    screened: bool = False,
    fast: bool = False,
) -> tuple[Network, Screener | None]:
    if backend.name == "halide":
        from shipdet_engine.engine.blocks.loading import load_blocks

        return load_blocks(engine, backend, graph, lanes, screened, fast)
    if screened:
        screener = load_screener(engine, backend, graph, lanes)
        return screener.network, screener
    return Dense(GraphLoader(engine, backend, graph).load(lanes, batch)), None
