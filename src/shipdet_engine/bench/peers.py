"""What users would run instead: the PyTorch model, and its plain ONNX export on other runtimes.

A peer gets its tiles already cut, scaled and on its device, and only its network is timed.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.installed import opencv
from shipdet_engine.bench.meters import peak_memory_mb
from shipdet_engine.bench.runners import (
    NNCF_EXPORT,
    PLAIN_EXPORT,
    TILES,
    Runner,
    export_plainly,
    quantise_with_nncf,
    start_onnxruntime,
    start_openvino,
    start_tensorrt,
    start_torch,
)
from shipdet_engine.kernels.device import core_count

REFERENCE = "PyTorch reference"


@dataclass(frozen=True)
class Setting:
    label: str
    start: Callable[[Path], list[Runner]]  # one runner for each tile or batch in flight
    batch: int = 1


@dataclass(frozen=True)
class Peer:
    name: str
    settings: list[Setting]
    labeller: str  # the dense labelling that completes its scene
    prepare: Callable[[Path], None] | None = None


def installed_peers(on_gpu: bool) -> list[Peer]:
    """The first is the reference."""

    def eager(device: str, channels_last: bool) -> list[Setting]:
        return [Setting("eager FP32", partial(start_torch, device, channels_last, False))]

    if on_gpu:
        compiled = Setting(
            "channels-last, batch 4", partial(start_torch, "cuda", True, True), batch=4
        )
        peers = [
            Peer(REFERENCE, eager("cuda", False), "SciPy"),
            Peer("torch.compile FP16", [compiled], "cupyx"),
        ]
        if find_spec("tensorrt"):
            half = partial(export_plainly, half=True)
            peers.append(
                Peer("TensorRT, plain export", [Setting("FP16", start_tensorrt)], "cupyx", half)
            )
        return peers

    def at_once(label: str, start: Callable[..., list[Runner]]) -> list[Setting]:
        counts = sorted({1, min(2, core_count()), max(1, core_count() // 4)})
        return [Setting(f"{label}, {n} at once", partial(start, n)) for n in counts]

    labeller = "OpenCV" if opencv() else "SciPy"
    peers = [
        Peer(REFERENCE, eager("cpu", False), "SciPy"),
        Peer("PyTorch, channels-last", eager("cpu", True), labeller),
    ]
    if find_spec("onnxruntime"):
        peers.append(
            Peer(
                "ONNX Runtime, plain export",
                at_once("FP32", start_onnxruntime),
                labeller,
                export_plainly,
            )
        )
    if find_spec("openvino"):
        plain, quantised = (partial(start_openvino, file) for file in (PLAIN_EXPORT, NNCF_EXPORT))
        peers.append(
            Peer("OpenVINO, plain export", at_once("FP32", plain), labeller, export_plainly)
        )
        if find_spec("nncf"):
            peers.append(
                Peer("OpenVINO, NNCF", at_once("INT8", quantised), labeller, quantise_with_nncf)
            )
    return peers


def measure(setting: Setting, folder: Path, spawned_at: float) -> tuple[dict[str, Any], np.ndarray]:
    """It runs in a process of its own."""
    runners = setting.start(folder)
    start_up = time.time() - spawned_at
    tiles = np.load(folder / TILES, mmap_mode="r")
    # Tiles repeat to fill the last round, so that no runner idles.
    per_round = setting.batch * len(runners)
    order = np.resize(np.arange(len(tiles)), -(-len(tiles) // per_round) * per_round)
    shares = order.reshape(-1, len(runners), setting.batch).transpose(1, 0, 2)
    logits = np.empty((len(tiles), *tiles.shape[2:]), np.float32)

    def work(runner: Runner, batches: np.ndarray) -> list[float]:
        times = []
        for batch in batches:
            seconds, logits[batch] = runner(np.array(tiles[batch]))
            times.append(seconds)
        return times

    with ThreadPoolExecutor(len(runners)) as pool:
        list(pool.map(work, runners, shares[:, :1]))  # warm-up
        times = list(pool.map(work, runners, shares))
    latencies = [seconds for each in times for seconds in each]
    return {
        "setting": setting.label,
        "seconds_per_tile": float(np.median(latencies)) / per_round,
        "latencies": latencies,
        "tiles_run": len(tiles),
        "start_up_seconds": start_up,
        "peak_memory_mb": peak_memory_mb(),
    }, logits
