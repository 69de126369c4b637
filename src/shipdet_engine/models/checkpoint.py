"""Reads checkpoints: the authors' `torch.save` files, and safetensors."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save

from shipdet_engine.errors import ModelError
from shipdet_engine.models.mpanet import MPANet
from shipdet_engine.models.mtunet import MTUNet
from shipdet_engine.models.network import Network, Weights, tensor_named

ARCHITECTURES: dict[str, type[Network]] = {kind.architecture: kind for kind in (MTUNet, MPANet)}


def load_network(path: Path) -> Network:
    saved = {str(key).removeprefix("module."): tensor for key, tensor in _read(path).items()}
    kind = next((each for each in ARCHITECTURES.values() if each.telltale in saved), None)
    if kind is None:
        missing = ", nor ".join(f"{k.title}'s {k.telltale}" for k in ARCHITECTURES.values())
        raise ModelError(f"{path}: not a checkpoint of a known network: it has neither {missing}")
    weights = {
        key: tensor
        for key, tensor in saved.items()
        if not re.match(kind.never_run, key) and not key.endswith("num_batches_tracked")
    }
    try:
        layout = kind.layout_of(weights)
        with torch.device("meta"):
            _check_against(kind(layout).state_dict(), weights)
    except ValueError as fault:
        raise ModelError(f"{path}: not an {kind.title} checkpoint: {fault}") from None
    network = kind(layout)
    network.load_state_dict(weights, strict=False)
    return network.eval()


def as_arrays(network: Network) -> dict[str, np.ndarray]:
    return {key: tensor.numpy() for key, tensor in network.state_dict().items()}


def as_safetensors(network: Network, dtype: torch.dtype = torch.float32) -> bytes:
    weights = network.state_dict().items()
    return save({k: t.to("cpu", dtype).contiguous() for k, t in weights if t.is_floating_point()})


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
        content = content.get("state_dict", content.get("net", content))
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


def _check_against(expected: Weights, weights: Weights) -> None:
    for key, wanted in expected.items():
        if key.endswith("num_batches_tracked"):
            continue
        found = tensor_named(weights, key)
        if found.shape != wanted.shape:
            raise ValueError(f"{key} has shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
        if not found.isfinite().all():
            raise ValueError(f"{key} holds NaN or infinity")
    for key in weights:
        if key not in expected:
            raise ValueError(f"{key} is not one of its keys")
