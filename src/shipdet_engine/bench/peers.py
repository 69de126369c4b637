"""What users would run instead: the PyTorch model, and its plain ONNX export on other runtimes.

A peer gets its tiles already cut, scaled and on its device, and only its network is timed.
"""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.meters import peak_memory_mb
from shipdet_engine.kernels.device import core_count

CHECKPOINT, PLAIN_EXPORT, TILES = "checkpoint", "plain.onnx", "tiles.npy"

# Takes tiles (N, 3, S, S); returns the seconds that they took once in place, and their logits.
Runner = Callable[[np.ndarray], tuple[float, np.ndarray]]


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


def installed_peers(on_gpu: bool) -> list[Peer]:
    """The first is the reference."""
    if on_gpu:
        compiled = [
            Setting(f"channels-last, batch {n}", partial(_torch, "cuda", True, True), n)
            for n in (1, 4)
        ]
        peers = [
            Peer(
                "PyTorch reference",
                [Setting("eager FP32", partial(_torch, "cuda", False, False))],
                "SciPy",
            ),
            Peer("torch.compile FP16", compiled, "cupyx"),
        ]
        if find_spec("tensorrt"):
            peers.append(Peer("TensorRT, plain export", [Setting("FP32", _tensorrt)], "cupyx"))
        return peers

    fastest = "OpenCV" if find_spec("cv2") else "SciPy"
    streams = sorted({1, min(2, core_count()), max(1, core_count() // 4)})
    peers = [
        Peer(
            "PyTorch reference",
            [Setting("eager FP32", partial(_torch, "cpu", False, False))],
            "SciPy",
        ),
        Peer(
            "PyTorch, channels-last",
            [Setting("eager FP32", partial(_torch, "cpu", True, False))],
            fastest,
        ),
    ]
    for module, name, start in (
        ("onnxruntime", "ONNX Runtime, plain export", _onnxruntime),
        ("openvino", "OpenVINO, plain export", _openvino),
    ):
        if find_spec(module):
            settings = [Setting(f"FP32, {n} at once", partial(start, n)) for n in streams]
            peers.append(Peer(name, settings, fastest))
    return peers


def export_plainly(folder: Path, tile: int) -> None:
    import torch

    from shipdet_engine.models.checkpoint import load_network

    example = (torch.zeros(1, 3, tile, tile),)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        network = load_network(folder / CHECKPOINT)
        torch.onnx.export(network, example, folder / PLAIN_EXPORT, opset_version=19, dynamo=False)


def measure(setting: Setting, folder: Path, spawned_at: float) -> tuple[dict[str, Any], np.ndarray]:
    """It runs in a process of its own."""
    runners = setting.start(folder)
    start_up = time.time() - spawned_at
    tiles = np.load(folder / TILES, mmap_mode="r")
    # Tiles repeat to fill the last round, so that no runner idles.
    per_round = setting.batch * len(runners)
    order = np.resize(np.arange(len(tiles)), -(-len(tiles) // per_round) * per_round)
    shares = order.reshape(-1, len(runners), setting.batch).transpose(1, 0, 2)
    logits = np.empty((len(tiles), *tiles.shape[1:]), np.float32)

    def work(runner: Runner, batches: np.ndarray) -> list[float]:
        times = []
        for batch in batches:
            seconds, logits[batch] = runner(np.repeat(tiles[batch][:, None], 3, axis=1))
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


def _timed(
    infer: Callable[[np.ndarray], np.ndarray], tiles: np.ndarray
) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    logits = infer(tiles)
    return time.perf_counter() - start, logits[:, 0]


def _torch(device: str, channels_last: bool, compiled_half: bool, folder: Path) -> list[Runner]:
    import torch

    from shipdet_engine.models.checkpoint import load_network

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    form: dict[str, Any] = {
        "device": device,
        "dtype": torch.float16 if compiled_half else torch.float32,
        "memory_format": torch.channels_last if channels_last else torch.contiguous_format,
    }
    network = load_network(folder / CHECKPOINT).to(**form)
    forward = torch.compile(network) if compiled_half else network
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    @torch.inference_mode()
    def run(tiles: np.ndarray) -> tuple[float, np.ndarray]:
        placed = torch.from_numpy(tiles).to(**form)
        wait()
        start = time.perf_counter()
        logits = forward(placed)
        wait()
        return time.perf_counter() - start, logits[:, 0].float().cpu().numpy()

    return [run]


def _onnxruntime(at_once: int, folder: Path) -> list[Runner]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, core_count() // at_once)

    def runner() -> Runner:
        session = onnxruntime.InferenceSession(
            folder / PLAIN_EXPORT, options, ["CPUExecutionProvider"]
        )
        name = session.get_inputs()[0].name
        return partial(_timed, lambda tiles: session.run(None, {name: tiles})[0])

    return [runner() for _ in range(at_once)]


def _openvino(streams: int, folder: Path) -> list[Runner]:
    import openvino

    settings = {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(folder / PLAIN_EXPORT, "CPU", settings)

    def infer(request: Any, tiles: np.ndarray) -> np.ndarray:
        request.start_async(tiles, share_inputs=True)
        request.wait()
        return request.get_output_tensor().data

    return [
        partial(_timed, partial(infer, compiled.create_infer_request())) for _ in range(streams)
    ]


def _tensorrt(folder: Path) -> list[Runner]:
    import onnx

    from shipdet_engine.engine.backends import open_backend

    backend, model = open_backend("tensorrt"), onnx.load(folder / PLAIN_EXPORT)
    shape = tuple(each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim)
    [lane], device = backend.load(backend.compile(model, 1), shape, 1), backend.device

    def run(tiles: np.ndarray) -> tuple[float, np.ndarray]:
        with device.finishing(lane.stream):
            lane.tiles[...] = device.upload(tiles)
        start = time.perf_counter()
        with device.finishing(lane.stream):
            logits = lane.run()
        seconds = time.perf_counter() - start
        with device.finishing(lane.stream):
            return seconds, device.download(logits)[:, 0]

    return [run]
