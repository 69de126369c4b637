"""Reads MTU-Net checkpoints: the authors' `torch.save` files, and safetensors."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save

from shipdet_engine.errors import ModelError
from shipdet_engine.models.mtunet import Layout, MTUNet

SAVED_BUT_NEVER_RUN = ("conv0_0_0.", "vit1.", "head.")
MOST_CHANNELS = 4096

Weights = dict[str, torch.Tensor]


def load_network(path: Path) -> MTUNet:
    weights = {
        name: tensor
        for key, tensor in _read(path).items()
        if not (name := str(key).removeprefix("module.")).startswith(SAVED_BUT_NEVER_RUN)
        and not name.endswith("num_batches_tracked")
    }
    try:
        layout = _layout_of(weights)
        with torch.device("meta"):
            _check_against(MTUNet(layout).state_dict(), weights)
    except ValueError as fault:
        raise ModelError(f"{path}: not an MTU-Net checkpoint: {fault}") from None
    network = MTUNet(layout)
    network.load_state_dict(weights, strict=False)
    return network.eval()


def as_arrays(network: MTUNet) -> dict[str, np.ndarray]:
    return {key: tensor.numpy() for key, tensor in network.state_dict().items()}


def as_half_safetensors(network: MTUNet) -> bytes:
    weights = network.state_dict().items()
    return save({key: t.half().contiguous() for key, t in weights if t.is_floating_point()})


def _read(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        content = load_file(path) if is_safetensors else _unpickle(path)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or 'the checkpoint is damaged'}") from None
    except pickle.UnpicklingError:
        cause = "not a checkpoint of plain weights, and anything else could run code when loaded"
        raise ModelError(f"{path}: {cause}") from None
    except Exception:  # each layer of each format fails in its own way
        raise ModelError(f"{path}: not a PyTorch or safetensors checkpoint, or damaged") from None
    if isinstance(content, Mapping):
        content = content.get("state_dict", content)
    if not isinstance(content, Mapping):
        raise ModelError(f"{path}: holds a {type(content).__name__}, not named weights")
    return content


def _unpickle(path: Path) -> Any:
    # The authors store their score as a NumPy scalar, whose constructor moved in NumPy 2.
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *(type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8"))]
    with torch.serialization.safe_globals(allowed), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _layout_of(weights: Weights) -> Layout:
    widths, depths = [], []
    for level in range(5):
        key = f"conv{level}_0.0.conv1.weight"
        shape = tuple(_tensor(weights, key).shape)
        if len(shape) != 4 or not 0 < shape[0] <= MOST_CHANNELS:
            raise ValueError(f"{key} has shape {shape}, not that of a convolution")
        widths.append(shape[0])
        depth = 1
        while f"conv{level}_0.{depth}.conv1.weight" in weights:
            depth += 1
        depths.append(depth)
    return Layout(tuple(widths), tuple(depths[1:]))


def _check_against(expected: Weights, weights: Weights) -> None:
    for key, wanted in expected.items():
        if key.endswith("num_batches_tracked"):
            continue
        found = _tensor(weights, key)
        if found.shape != wanted.shape:
            raise ValueError(f"{key} has shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
        if not found.isfinite().all():
            raise ValueError(f"{key} holds NaN or infinity")
    for key in weights:
        if key not in expected:
            raise ValueError(f"{key} is not one of its keys")


def _tensor(weights: Weights, key: str) -> torch.Tensor:
    if not isinstance(weights.get(key), torch.Tensor):
        raise ValueError(f"{key} is missing")
    return weights[key]
