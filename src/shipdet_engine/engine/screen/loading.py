"""Loads the graphs of an engine's screen: the scout, the window and the dense one."""

from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.loader import GraphLoader
from shipdet_engine.engine.network import Dense
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.engine.screen.windows import Windows
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.manifest import SCOUT, Graph, windows_file

GPU_SCOUT_BATCH = 4
GPU_WINDOW_PIXELS = 200_000  # in a batch of windows; a run costs the same however few are in use


def load_scout(engine: Engine, backend: Backend, lanes: int) -> LoadedGraph:
    scout = engine.manifest.graph(SCOUT)
    assert scout
    batch = GPU_SCOUT_BATCH if backend.device.is_gpu else 1
    return GraphLoader(engine, backend, scout).load(lanes, batch)


def load_screener(engine: Engine, backend: Backend, dense: Graph, lanes: int) -> Screener:
    """A screen runs few whole tiles, and at no set time, so it runs them one by one."""
    assert engine.manifest.screen
    rules, on_gpu = engine.manifest.screen.rules[dense.file], backend.device.is_gpu
    scout, whole = load_scout(engine, backend, lanes), GraphLoader(engine, backend, dense)
    if not rules.window:
        return Screener(scout, Dense(whole.load(lanes, 1)), rules)
    graph = engine.manifest.graph(windows_file(dense))
    assert graph
    batch = max(1, round(GPU_WINDOW_PIXELS / rules.window**2)) if on_gpu else 1
    windows = GraphLoader(engine, backend, graph, rules).load(lanes, batch)
    return Screener(scout, Windows(whole.load(1, 1), windows, rules.halo), rules)
