"""Times shipdet-engine on a whole scene. It runs in a process of its own."""

import statistics
import subprocess
import sys
import time
import timeit
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.floors import machine_rates, network_cost, stage_floors
from shipdet_engine.bench.meters import energy, gpu_memory_mb, peak_memory_mb
from shipdet_engine.detector import Extras, find_ships, load_engine
from shipdet_engine.engine.assembly import LogitSink
from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.engine.loader import precisions_for
from shipdet_engine.engine.network import LogitSource, Pool
from shipdet_engine.engine.scaling import scale_tiles
from shipdet_engine.engine.screen.record import ScreenRecord
from shipdet_engine.engine.stopwatch import Stopwatch, best_seconds
from shipdet_engine.kernels.tiles import Scaling, Strip, gather_tile
from shipdet_engine.results.record import RunRecord
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings

REPEAT_FOR_SECONDS, PROCESS_REPEATED_UNDER = 5, 20
IN_LANES = ("gather", "scout", "mark", "network", "stitch")


def forms(asked: dict[str, Any], settings: Settings) -> dict[str, dict[str, Any]]:
    """The engine options of each row, by what its name ends in. The last is the most exact."""
    common = {name: value for name, value in asked.items() if name != "fast"}
    usual, fast = (load_engine(fast=each, **common) for each in (False, True))
    found = {}
    if not usual.why_dense(settings.threshold):
        found[" screened"] = asked | {"fast": False}
    same = found and usual.graph.file == fast.graph.file and usual.backend.name != "halide"
    if not (same or fast.why_dense(settings.threshold)):
        found[" screened, --fast"] = asked | {"fast": True}
    loaded, precision = fast if asked["fast"] else usual, asked["precision"]
    for each in [precision] if precision else precisions_for(loaded.engine, loaded.backend):
        found[f" {each}"] = asked | {
            "backend": loaded.backend.name,
            "precision": each,
            "dense": True,
        }
    return found


def whole_process(options: dict[str, Any], path: Path, settings: Settings, output: Path) -> float:
    """The median time of `infer`, from its start to its exit."""
    command = [sys.executable, "-m", "shipdet_engine", "infer", str(path), "-o", str(output)]
    for name, value in (options | settings.as_record() | {"force": True}).items():
        if value is not None and value is not False:
            command += [f"--{name}", *map(str, () if value is True else np.ravel(value))]
    timer = timeit.Timer(partial(subprocess.run, command, capture_output=True, check=True))
    first = timer.timeit(1)
    return statistics.median([first, *timer.repeat(2 * (first < PROCESS_REPEATED_UNDER), 1)])


def fill_cache(options: dict[str, Any], settings: Settings, tiles: int) -> None:
    _warmed(load_engine(**options), settings, tiles)


def _warmed(loaded: LoadedEngine, settings: Settings, tiles: int) -> LogitSource:
    with loaded.pipeline(tiles, settings.threshold, False, Stopwatch()) as pipeline:
        return pipeline.network


def measure(
    options: dict[str, Any],
    path: Path,
    in_memory: bool,
    settings: Settings,
    grid: Grid,
    logits_file: Path,
    spawned_at: float,
) -> dict[str, Any]:
    """The first run also saves its logits. It is the timed one only if no more fit in the time."""
    loaded = load_engine(**options)
    network = _warmed(loaded, settings, len(grid))
    start_up = time.time() - spawned_at
    scene = np.load(path) if in_memory else path

    def run(sink: LogitSink | None = None) -> tuple[float, Stopwatch, RunRecord]:
        watch = Stopwatch()
        with closing(open_scene(scene, settings.band)) as opened:
            record = find_ships(loaded, opened, settings, Extras(sink, watch=watch)).record
        return watch.elapsed(), watch, record

    with energy(network.device) as joules, logits_file.open("wb") as file:
        runs = [run(lambda top, rows: rows.tofile(file))]
    screen = runs[0][2]["screen"]
    screen = screen if screen and screen["audit"] else None
    memory = {"peak_memory_mb": peak_memory_mb(), "gpu_memory_mb": gpu_memory_mb(network.device)}
    # Saving every logit would be a large part of a screened run.
    if repeats := min(20, int(REPEAT_FOR_SECONDS / runs[0][0])) or bool(screen):
        with energy(network.device) as joules:
            runs = [run() for _ in range(repeats)]
    seconds, watch, record = sorted(runs, key=lambda each: each[0])[len(runs) // 2]

    tiles = record["counts"]["tiles_computed"]
    with closing(open_scene(scene, settings.band)) as opened:
        depth, (height, width) = opened.source.read(0, 1).pixels.itemsize, opened.source.shape
    floating = loaded.graph.precision.replace("int8", "fp16" if network.device.is_gpu else "fp32")
    rates = machine_rates(network.device, floating)
    cost = _network_cost(loaded, network, screen)
    # Each lane has only its share of the processor, so the lanes' times are averaged.
    stages = {
        name: total / (network.lanes if name in IN_LANES else 1)
        for name, total in watch.totals().items()
    }
    return {
        "name": f"shipdet-engine, {loaded.backend.name} {loaded.graph.precision}",
        "screen": screen,
        "runtime": loaded.backend.identity,
        "setting": f"batch {network.batch}, {network.lanes} at once",
        "on_gpu": network.device.is_gpu,
        "seconds": seconds,
        "runs": len(runs),
        "tiles_run": tiles,
        "latencies": [lap for each in runs for lap in each[1].laps["network"] if not screen],
        "start_up_seconds": start_up,
        "joules": joules[0] / len(runs) if joules else None,
        "ships": record["counts"]["ships"],
        "scaling": record["scaling"],
        "precision": loaded.graph.precision,
        "gather_alone_seconds": _gathering_alone(network, depth, tiles),
        "stages": stages,
        "rates": {"precision": floating, **rates},
        "floors": stage_floors(cost, rates, tiles, grid.tile, height * width, depth),
        **memory,
    }


def _network_cost(
    loaded: LoadedEngine, network: LogitSource, screen: ScreenRecord | None
) -> tuple[float, float] | None:
    """Of the mean tile, counting only what was multiplied. No library has a rate for INT8."""
    if loaded.graph.precision == "int8":
        return None
    model, share = (
        with_batch(loaded.engine.read(loaded.graph), 1),
        screen["share_computed"] if screen else 1.0,
    )
    (flops, traffic), (context, _) = network_cost(model), network_cost(model, convolutions=False)
    convolutions = 2 * network.dense_work if hasattr(network, "dense_work") else flops - context
    return share * convolutions + context * (not screen), share * traffic


def _gathering_alone(network: LogitSource, depth: int, tiles: int) -> float:
    """In a scene a kernel waits behind the other lane's network. This is its own time."""
    device, pool = network.device, Pool.empty(network.device, 1, network.tile)
    with device.finishing(pool.stream):
        dtype = {1: np.uint8, 2: np.uint16, 4: np.float32}[depth]
        strip = Strip(device.xp.zeros((network.tile, 10 * network.tile), dtype))
        _, [levels] = scale_tiles(device, strip, [0], network.tile, Scaling(0, 1))

    def gather_all() -> None:
        with device.finishing(pool.stream):
            for index in range(tiles):
                left = index % 10 * network.tile
                gather_tile(device, strip, left, levels, network.normalisation, pool.tiles[0])

    return best_seconds(gather_all, 3)
