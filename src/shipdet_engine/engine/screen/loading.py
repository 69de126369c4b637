"""Loads the several networks of an engine's screen."""

from concurrent.futures import ThreadPoolExecutor

from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.loader import GPU_BATCHES, GraphLoader
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.manifest import SCOUT, Graph, windows_file
from shipdet_engine.kernels.device import core_count

GPU_WINDOW_PIXELS = 1 << 19  # in a batch of windows; a run costs the same however few are in use


def load_screener(
    engine: Engine, backend: Backend, dense: Graph, lanes: int, batch: int | None = None
) -> Screener:
    assert engine.manifest.screen
    rules, on_gpu = engine.manifest.screen.rules[dense.file], backend.device.is_gpu
    scout, windows = engine.manifest.graph(SCOUT), engine.manifest.graph(windows_file(dense))
    assert scout
    # Beside windows a CPU seldom runs a whole tile, and then best with every core on it.
    dense_lanes = 1 if rules.shapes and not on_gpu else lanes
    loads = [
        (
            GraphLoader(engine, backend, dense),
            dense_lanes,
            batch or (1 if rules.shapes else None),
        ),
        (GraphLoader(engine, backend, scout), lanes, batch or (GPU_BATCHES[-1] if on_gpu else 1)),
    ]
    for form in rules.windows:
        assert windows
        count = max(1, GPU_WINDOW_PIXELS // (form.height * form.width)) if on_gpu else 1
        loads.append((GraphLoader(engine, backend, windows, form), lanes, count))
    # A GPU is current only on this thread, and must be left alone while a CUDA graph is captured.
    with ThreadPoolExecutor(min(2, core_count())) as pool:
        each = map if on_gpu else pool.map
        whole, scouting, *others = each(lambda load: load[0].load(*load[1:]), loads)
    return Screener(scouting, whole, others, rules)
