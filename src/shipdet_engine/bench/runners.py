"""Prepares and starts each peer runtime, as its own users would."""

import io
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.kernels.device import core_count

CHECKPOINT, TILES = "checkpoint", "tiles.npy"
PLAIN_EXPORT, NNCF_EXPORT = "plain.onnx", "nncf.xml"

# Takes tiles (N, C, S, S); returns the seconds that they took once in place, and their logits.
Runner = Callable[[np.ndarray], tuple[float, np.ndarray]]


def export_plainly(folder: Path, half: bool = False) -> None:
    if (folder / PLAIN_EXPORT).exists():
        return
    import torch

    from shipdet_engine.models.checkpoint import load_network

    network = load_network(folder / CHECKPOINT)
    example = torch.zeros(1, network.channels, network.tile, network.tile)
    if half:
        network, example = network.cuda().half(), example.cuda()
        network.register_forward_pre_hook(lambda _, inputs: inputs[0].half())
        network.register_forward_hook(lambda _, inputs, logits: logits.float())
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, (example,), folder / PLAIN_EXPORT, opset_version=19, dynamo=False
        )


def quantise_with_nncf(folder: Path) -> None:
    """With its defaults, and on the very tiles that it is then judged on, which favours it."""
    import nncf
    import openvino

    export_plainly(folder)
    tiles = np.load(folder / TILES)
    calibration = nncf.Dataset(list(tiles), lambda tile: tile[None])
    with redirect_stdout(io.StringIO()):
        model = openvino.Core().read_model(folder / PLAIN_EXPORT)
        quantised = nncf.quantize(model, calibration, subset_size=len(tiles))
    openvino.save_model(quantised, folder / NNCF_EXPORT, compress_to_fp16=False)


def _timed(
    infer: Callable[[np.ndarray], np.ndarray], tiles: np.ndarray
) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    logits = infer(tiles)
    return time.perf_counter() - start, logits[:, -1]


def start_torch(
    device: str, channels_last: bool, compiled_half: bool, folder: Path
) -> list[Runner]:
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
        return time.perf_counter() - start, logits[:, -1].float().cpu().numpy()

    return [run]


def start_onnxruntime(at_once: int, folder: Path) -> list[Runner]:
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


def start_openvino(file: str, streams: int, folder: Path) -> list[Runner]:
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


def start_tensorrt(folder: Path) -> list[Runner]:
    import onnx

    from shipdet_engine.engine.backends import open_backend

    backend, model = open_backend("tensorrt"), onnx.load(folder / PLAIN_EXPORT)
    [lane], device = backend.load(backend.compile(model, 1), 1), backend.device

    def run(tiles: np.ndarray) -> tuple[float, np.ndarray]:
        with device.finishing(lane.stream):
            lane.tiles[...] = device.upload(tiles)
        start = time.perf_counter()
        with device.finishing(lane.stream):
            logits = lane.run()
        seconds = time.perf_counter() - start
        with device.finishing(lane.stream):
            return seconds, device.download(logits)[:, -1]

    return [run]
