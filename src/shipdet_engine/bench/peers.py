"""What users would run instead: the PyTorch model, and its plain ONNX export on other runtimes.

A peer gets its tiles already cut, scaled and on its device, and only its network is timed.
"""

import io
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.bench.meters import peak_memory_mb
from shipdet_engine.kernels.device import core_count

REFERENCE = "PyTorch reference"
CHECKPOINT, TILES, PLAIN_EXPORT, NNCF_EXPORT = "checkpoint", "tiles.npy", "plain.onnx", "nncf.xml"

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
    prepare: Callable[[Path], None] | None = None


def installed_peers(on_gpu: bool, with_int8: bool) -> list[Peer]:
    """The first is the reference."""

    def eager(device: str, channels_last: bool) -> list[Setting]:
        return [Setting("eager FP32", partial(_torch, device, channels_last, False))]

    if on_gpu:
        compiled = Setting("channels-last, batch 4", partial(_torch, "cuda", True, True), batch=4)
        peers = [
            Peer(REFERENCE, eager("cuda", False), "SciPy"),
            Peer("torch.compile FP16", [compiled], "cupyx"),
        ]
        if find_spec("tensorrt"):
            half = partial(_export_plainly, half=True)
            peers.append(
                Peer("TensorRT, plain export", [Setting("FP16", _tensorrt)], "cupyx", half)
            )
        return peers

    def at_once(label: str, start: Callable[..., list[Runner]]) -> list[Setting]:
        counts = sorted({1, min(2, core_count()), max(1, core_count() // 4)})
        return [Setting(f"{label}, {n} at once", partial(start, n)) for n in counts]

    labeller = "OpenCV" if find_spec("cv2") else "SciPy"
    peers = [
        Peer(REFERENCE, eager("cpu", False), "SciPy"),
        Peer("PyTorch, channels-last", eager("cpu", True), labeller),
    ]
    if find_spec("onnxruntime"):
        peers.append(
            Peer(
                "ONNX Runtime, plain export",
                at_once("FP32", _onnxruntime),
                labeller,
                _export_plainly,
            )
        )
    if find_spec("openvino"):
        plain, quantised = (partial(_openvino, file) for file in (PLAIN_EXPORT, NNCF_EXPORT))
        peers.append(
            Peer("OpenVINO, plain export", at_once("FP32", plain), labeller, _export_plainly)
        )
        if with_int8 and find_spec("nncf"):
            peers.append(
                Peer("OpenVINO, NNCF", at_once("INT8", quantised), labeller, _quantise_with_nncf)
            )
    return peers


def _export_plainly(folder: Path, half: bool = False) -> None:
    if (folder / PLAIN_EXPORT).exists():
        return
    import torch

    from shipdet_engine.models.checkpoint import load_network
    from shipdet_engine.models.mtunet import TILE

    network, example = load_network(folder / CHECKPOINT), torch.zeros(1, 3, TILE, TILE)
    if half:
        network, example = network.cuda().half(), example.cuda()
        network.register_forward_pre_hook(lambda _, inputs: inputs[0].half())
        network.register_forward_hook(lambda _, inputs, logits: logits.float())
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, (example,), folder / PLAIN_EXPORT, opset_version=19, dynamo=False
        )


def _quantise_with_nncf(folder: Path) -> None:
    """With its defaults, and on the very tiles that it is then judged on, which favours it."""
    import nncf
    import openvino

    _export_plainly(folder)
    tiles = np.load(folder / TILES)
    calibration = nncf.Dataset(list(tiles), lambda tile: np.repeat(tile[None, None], 3, axis=1))
    with redirect_stdout(io.StringIO()):
        model = openvino.Core().read_model(folder / PLAIN_EXPORT)
        quantised = nncf.quantize(model, calibration, subset_size=len(tiles))
    openvino.save_model(quantised, folder / NNCF_EXPORT, compress_to_fp16=False)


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


def _openvino(file: str, streams: int, folder: Path) -> list[Runner]:
    import openvino

    settings = {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(folder / file, "CPU", settings)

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
