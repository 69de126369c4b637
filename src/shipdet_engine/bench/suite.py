"""The benchmark: our engine and each peer in turn, each in a new process, on one scene and grid."""

import multiprocessing
import platform
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench import ours, peers
from shipdet_engine.bench.installed import scipy_images
from shipdet_engine.bench.labellers import time_labellers
from shipdet_engine.bench.runners import CHECKPOINT, TILES
from shipdet_engine.bench.sampling import agreement_over, plain_tiles, sample_places
from shipdet_engine.bundled import WEIGHTS, open_engine
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.engine.grid import Grid
from shipdet_engine.errors import BackendError, ModelError, SettingsError
from shipdet_engine.format.folder import MANIFEST, Engine
from shipdet_engine.kernels.device import core_count
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import sha256
from shipdet_engine.version import __version__

SHIPS_PER_MEGAPIXEL = 12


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
    fast: bool = False
    dense: bool = False
    true_context: bool = False


def run_bench(bench: Bench, say: Callable[[str], None]) -> dict[str, Any]:
    engine = open_engine(bench.engine, bench.fast)
    if bench.true_context and not (engine.manifest.screen and engine.manifest.screen.blocks):
        raise SettingsError(
            f"{engine.folder}: --true-context needs a screen that was fitted in blocks"
        )
    model, no_peers = _reference_model(bench, engine)
    with tempfile.TemporaryDirectory(prefix="shipdet-bench-") as folder:
        run = _Run(bench, engine, Path(folder), say)
        run.time_ours()
        run.time_labelling()
        if model:
            run.time_peers(model)
    height, width = run.shape
    return {
        "shipdet_engine": __version__,
        "machine": f"{platform.machine()}, {core_count()} cores",
        "scene": str(bench.scene or "generated"),
        "height": height,
        "width": width,
        "tiles": len(run.grid),
        "rows": [_summarised(row, height * width) for row in run.rows],
        "labelling": run.labellers,
        "no_peers": no_peers,
        "failed": run.failed,
    }


class _Run:
    def __init__(
        self, bench: Bench, engine: Engine, folder: Path, say: Callable[[str], None]
    ) -> None:
        self.bench, self.engine, self.folder, self.say = bench, engine, folder, say
        self.path = bench.scene or folder / "scene.npy"
        if bench.scene is None:
            ships = round(SHIPS_PER_MEGAPIXEL * bench.size**2 / 1e6)
            np.save(self.path, generate_scene(bench.size, bench.size, ships, seed=1)[0])
        with closing(open_scene(self.path, bench.settings.band)) as scene:
            self.shape = scene.source.shape
        self.grid = Grid.over(self.shape, engine.manifest.tile, bench.settings.overlap)
        self.threshold = logit_of(bench.settings.threshold or engine.manifest.threshold)
        self.rows: list[dict[str, Any]] = []
        self.failed: dict[str, str] = {}
        self._logits: list[np.memmap] = []  # of each of our own rows

    def time_ours(self) -> None:
        bench = self.bench
        for backend in bench.backends:
            first = len(self.rows)
            names = "engine", "precision", "batch", "fast", "dense"
            asked = {name: getattr(bench, name) for name in names} | {"backend": backend}
            for name, options in _apart(ours.forms, asked, bench.settings).items():
                self._time(name, options)
            if bench.true_context:
                forced = asked | {"engine": _with_true_context(self.engine, self.folder / "forced")}
                self._time(" screened, true context", forced, before_last=True)
            if self.rows[-1]["precision"] == "fp32":
                for row, logits in zip(self.rows[first:-1], self._logits[first:-1], strict=True):
                    row["against_fp32"] = agreement_over(
                        [logits], self._logits[-1:], self.threshold
                    )

    def _time(self, form: str, options: dict[str, Any], before_last: bool = False) -> None:
        self.say(f"shipdet-engine{form}, {len(self.grid)} tiles")
        settings, file = self.bench.settings, self.folder / f"{len(self.rows)}.logits"
        _apart(ours.fill_cache, options, settings, len(self.grid))
        job = options, self.path, self.bench.scene is None, settings, self.grid, file
        row, place = _apart(ours.measure, *job, time.time()), len(self.rows) - before_last
        if row["screen"]:
            row["name"] += form
            row["process_seconds"] = ours.whole_process(options, self.path, settings, self.folder)
        self.rows.insert(place, row)
        self._logits.insert(place, np.memmap(file, np.float32, "r", shape=self.shape))

    def time_labelling(self) -> None:
        self.say("labelling")
        job = self._logits[0].filename, self.grid, self.threshold, self.rows[0]["on_gpu"]
        self.labellers = _apart(time_labellers, *job)

    def time_peers(self, model: Path) -> None:
        first = self.rows[0]
        places = sample_places(self._logits[0], self.grid, self.threshold, self.bench.sample)
        tiles = plain_tiles(
            self.path, self.bench.settings, self.engine, Scaling(**first["scaling"]), places
        )
        channels = self.engine.manifest.network["channels"]
        np.save(self.folder / TILES, np.repeat(tiles[:, None], channels, axis=1))
        (self.folder / CHECKPOINT).symlink_to(model.resolve())
        owned = [[logits[r.owned, c.owned] for r, c in places] for logits in self._logits]

        for peer in peers.installed_peers(first["on_gpu"]):
            self.say(peer.name)
            try:
                row, logits = self._at_its_best(peer)
            except Exception as error:  # another project's failure must not cost our figures
                self.failed[peer.name] = str(error).strip().partition("\n")[0]
                continue
            network = row.pop("seconds_per_tile") * first["tiles_run"]
            seconds = network + self.labellers[peer.labeller]["seconds"]
            self.rows.append(
                {"name": peer.name, "seconds": seconds, "network_seconds": network, **row}
            )
            parts = (
                tile[r.owned_in_tile, c.owned_in_tile]
                for tile, (r, c) in zip(logits, places, strict=True)
            )
            owned.append(
                [
                    np.where(np.isnan(own), np.nan, part)
                    for own, part in zip(owned[0], parts, strict=True)
                ]
            )

        if peers.REFERENCE not in self.failed:
            for row, results in zip(self.rows, owned, strict=True):
                row["agreement"] = agreement_over(results, owned[len(self._logits)], self.threshold)

    def _at_its_best(self, peer: peers.Peer) -> tuple[dict[str, Any], np.ndarray]:
        if peer.prepare:
            _apart(peer.prepare, self.folder)
        tried = [_apart(peers.measure, each, self.folder, time.time()) for each in peer.settings]
        return min(tried, key=lambda each: each[0]["seconds_per_tile"])


def _with_true_context(engine: Engine, folder: Path) -> Path:
    """The engine as it would be if its network leant on its ViTs."""
    screen = engine.manifest.screen
    assert screen
    blocks = {form: replace(each, true_context=True) for form, each in screen.blocks.items()}
    shutil.copytree(engine.folder, folder, dirs_exist_ok=True)
    manifest = replace(engine.manifest, screen=replace(screen, blocks=blocks))
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return folder


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A new process has its own start-up and peak memory, and no other runtime's idle threads."""
    quiet_on_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_DFL)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *quiet_on_ctrl_c) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise BackendError(
                "a process of the benchmark died, perhaps for lack of memory"
            ) from None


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
    if engine.manifest.network.get("architecture") == "onnx":
        return None, "they need a PyTorch network, and this engine was built from ONNX"
    if not is_the_engines:
        return None, "they need the engine's checkpoint, as --model"
    if not (find_spec("torch") and scipy_images()):
        return None, "they need the build extra"
    return model, None


def _summarised(row: dict[str, Any], pixels: int) -> dict[str, Any]:
    median, slowest = np.percentile(row.pop("latencies") or [0], [50, 99]).tolist()
    latency = {"median": median, "p99": slowest}
    return row | {"megapixels_per_second": pixels / 1e6 / row["seconds"], "tile_latency": latency}
