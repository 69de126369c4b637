"""The benchmark: our engine and each peer in turn, each in a new process, on one scene and grid."""

import multiprocessing
import platform
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench import ours, peers
from shipdet_engine.bench.generate import generate_scene
from shipdet_engine.bench.labellers import time_labellers
from shipdet_engine.bundled import WEIGHTS, bundled_engine
from shipdet_engine.engine.folder import Engine
from shipdet_engine.engine.grid import Grid
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.errors import ModelError
from shipdet_engine.kernels.device import core_count
from shipdet_engine.kernels.tiles import Scaling, Span
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings
from shipdet_engine.storage import sha256
from shipdet_engine.version import __version__

SHIPS_PER_MEGAPIXEL = 12
Place = tuple[Span, Span]


@dataclass(frozen=True)
class Bench:
    scene: Path | None = None
    size: int = 10_000  # of the scene that is generated when none is given
    settings: Settings = Settings()  # noqa: RUF009 - it is frozen
    engine: Path | None = None
    model: Path | None = None
    backends: tuple[str | None, ...] = (None,)
    precision: str | None = None
    batch: int | None = None
    sample: int = 8  # tiles that each peer runs; 0 leaves the peers out


def run_bench(bench: Bench, say: Callable[[str], None]) -> dict[str, Any]:
    engine = Engine(bench.engine) if bench.engine else bundled_engine()
    model, no_peers = _reference_model(bench, engine)
    with tempfile.TemporaryDirectory(prefix="shipdet-bench-") as temporary:
        folder = Path(temporary)
        path = bench.scene or folder / "scene.npy"
        if bench.scene is None:
            ships = round(SHIPS_PER_MEGAPIXEL * bench.size**2 / 1e6)
            np.save(path, generate_scene(bench.size, bench.size, ships, seed=1)[0])
        with closing(open_scene(path, bench.settings.band)) as scene:
            shape = scene.source.shape
        grid = Grid.over(shape, engine.manifest.tile, bench.settings.overlap)

        rows, files = [], [folder / f"{i}.logits" for i in range(len(bench.backends))]
        for backend, file in zip(bench.backends, files, strict=True):
            say(f"shipdet-engine, {len(grid)} tiles")
            options = {"engine": bench.engine, "backend": backend}
            options |= {"precision": bench.precision, "batch": bench.batch}  # type: ignore[dict-item]
            _apart(ours.fill_cache, options, len(grid))
            job = options, path, bench.scene is None, bench.settings, grid, file
            rows.append(_apart(ours.measure, *job, time.time()))

        say("labelling")
        threshold, on_gpu = logit_of(rows[0]["threshold"]), rows[0]["on_gpu"]
        labellers = _apart(time_labellers, files[0], grid, threshold, on_gpu)
        if model:
            results = [np.memmap(file, np.float32, "r", shape=shape) for file in files]
            places = _sample(results[0], grid, threshold, bench.sample)
            tiles = _plain_tiles(
                path, bench.settings, engine, Scaling(**rows[0]["scaling"]), places
            )
            np.save(folder / peers.TILES, tiles)
            (folder / peers.CHECKPOINT).symlink_to(model.resolve())
            owned = [[each[r.owned, c.owned] for r, c in places] for each in results]
            for row, logits in _run_peers(folder, grid, on_gpu, say):
                network = row.pop("seconds_per_tile") * rows[0]["tiles_run"]
                row |= {"network_seconds": network}
                row |= {"seconds": network + labellers[row["labeller"]]["seconds"]}
                rows.append(row)
                pairs = zip(logits, places, strict=True)
                owned.append([tile[r.owned_in_tile, c.owned_in_tile] for tile, (r, c) in pairs])
            _judge(rows, owned, owned[len(results)], threshold)

    return {
        "shipdet_engine": __version__,
        "machine": f"{platform.machine()}, {core_count()} cores",
        "scene": str(bench.scene or "generated"),
        "height": shape[0],
        "width": shape[1],
        "tiles": len(grid),
        "rows": [_summarised(row, shape[0] * shape[1]) for row in rows],
        "labelling": labellers,
        "no_peers": no_peers,
    }


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A new process has its own start-up and peak memory, and no other runtime's idle threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _reference_model(bench: Bench, engine: Engine) -> tuple[Path | None, str | None]:
    """The checkpoint that the peers run, or else why there are none."""
    model = bench.model or WEIGHTS
    is_the_engines = model.is_file() and sha256(model.read_bytes()) == engine.manifest.network.get(
        "sha256"
    )
    if bench.model and not is_the_engines:
        raise ModelError(f"{model}: not the checkpoint that {engine.folder} was built from")
    if not bench.sample:
        return None, "the sample is 0 tiles"
    if not is_the_engines:
        return None, "they need the engine's checkpoint, as --model"
    if not (find_spec("torch") and find_spec("scipy")):
        return None, "they need the build extra"
    return model, None


def _sample(logits: np.ndarray, grid: Grid, threshold: float, count: int) -> list[Place]:
    """Half are richest in ship pixels, so that there are ships to agree on; half are spread."""
    places = [(rows, cols) for rows in grid.rows for cols in grid.cols]
    places = [(r, c) for r, c in places if not np.isnan(logits[r.owned, c.owned]).all()] or places
    richest = sorted(places, key=lambda p: -(logits[p[0].owned, p[1].owned] > threshold).sum())
    chosen = richest[: -(-count // 2)]
    others = [place for place in places if place not in chosen]
    more = min(count - len(chosen), len(others))
    return chosen + [others[(2 * i + 1) * len(others) // (2 * more)] for i in range(more)]


def _plain_tiles(
    path: Path, settings: Settings, engine: Engine, scaling: Scaling, places: list[Place]
) -> np.ndarray:
    """Cut with NumPy and not our kernels, so that agreement checks those as well."""
    side, norm, tiles = engine.manifest.tile, engine.manifest.input, []
    with closing(open_scene(path, settings.band)) as scene:
        for rows, cols in places:
            strip = scene.source.read(rows.start, min(rows.start + side, scene.source.shape[0]))
            pixels = np.where(
                strip.valid is None or strip.valid, strip.pixels, np.float64(scaling.fill)
            )
            grey = ((pixels[:, cols.start :][:, :side] - scaling.low) * scaling.gain).clip(0, 255)
            grey = np.pad(grey, [(0, side - n) for n in grey.shape], "symmetric")
            tiles.append(((grey - norm.mean) / norm.deviation).astype(np.float32))
    return np.array(tiles)


def _run_peers(
    folder: Path, grid: Grid, on_gpu: bool, say: Callable[[str], None]
) -> list[tuple[dict[str, Any], np.ndarray]]:
    results = []
    _apart(peers.export_plainly, folder, grid.tile)
    for peer in peers.installed_peers(on_gpu):
        say(peer.name)
        tried = [_apart(peers.measure, each, folder, time.time()) for each in peer.settings]
        row, logits = min(tried, key=lambda each: each[0]["seconds_per_tile"])
        results.append(({"name": peer.name, "labeller": peer.labeller, **row}, logits))
    return results


def _judge(
    rows: list[dict[str, Any]],
    owned: list[list[np.ndarray]],
    reference: list[np.ndarray],
    threshold: float,
) -> None:
    from shipdet_engine.calib.agreement import Agreement

    for row, tiles in zip(rows, owned, strict=True):
        total = Agreement()
        for logits, expected, first in zip(tiles, reference, owned[0], strict=True):
            pair = [np.where(np.isnan(first), -np.inf, each) for each in (logits, expected)]
            total += Agreement.between(pair[0], pair[1], threshold)
        row["agreement"] = total.as_record()


def _summarised(row: dict[str, Any], pixels: int) -> dict[str, Any]:
    median, slowest = np.percentile(row.pop("latencies") or [0], [50, 99]).tolist()
    latency = {"median": median, "p99": slowest}
    return row | {"megapixels_per_second": pixels / 1e6 / row["seconds"], "tile_latency": latency}
