"""Finds a known network's weights in a checkpoint, wherever its training script put them."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from shipdet_engine.errors import ModelError
from shipdet_engine.models.mpanet import MPANet
from shipdet_engine.models.mtunet import MTUNet
from shipdet_engine.models.network import Network, TrainedFor, Weights, tensor_named
from shipdet_engine.models.saved import metadata_of, tensor_groups

ARCHITECTURES: dict[str, type[Network]] = {kind.architecture: kind for kind in (MTUNet, MPANet)}
# Compiling, sharding or checkpointing one block puts these in the middle of its keys.
INNER_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_\w+_wrapped_module)\.")
COUNTERS = ("num_batches_tracked", "total_ops", "total_params", "n_averaged")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|shadow|teacher)(?![a-z])", re.IGNORECASE)
USUAL_KEYS = ("state_dict", "net")


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    file: Path
    remark: str | None  # if the file holds several sets of weights: which this is, of which


def load_network(path: Path) -> Network:
    return load_checkpoint(path).network


def load_checkpoint(path: Path) -> Checkpoint:
    """`FILE#NAME` takes that one of a file's sets of weights. The default is not an average."""
    stem, _, wanted = path.name.rpartition("#")
    file, wanted = (path.with_name(stem), wanted) if stem and not path.exists() else (path, "")
    sets = _weight_sets(file)
    if not sets:
        missing = ", nor ".join(f"{k.title}'s {k.telltale}" for k in ARCHITECTURES.values())
        raise ModelError(f"{file}: not a checkpoint of a known network: it has neither {missing}")
    if wanted and wanted not in sets:
        raise ModelError(f"{file}: holds no weights named {wanted}; it holds {', '.join(sets)}")
    name = wanted or min(sets, key=lambda n: (bool(AVERAGED.search(n)), n not in USUAL_KEYS))
    others = " or ".join(f"{file.name}#{each}" for each in sets if each != name)
    remark = f"took the weights named {name}; for the others, give {others}" if others else None
    network = _network(file, *sets[name])
    network.trained_for = _trained_for(file)
    return Checkpoint(network, file, remark)


def as_arrays(network: Network) -> dict[str, np.ndarray]:
    return {key: tensor.numpy() for key, tensor in network.state_dict().items()}


def as_safetensors(network: Network, dtype: torch.dtype = torch.float32) -> bytes:
    weights = network.state_dict().items()
    tensors = {k: t.to("cpu", dtype).contiguous() for k, t in weights if t.is_floating_point()}
    if network.trained_for == TrainedFor():
        return save(tensors)
    return save(tensors, {"trained_for": json.dumps(asdict(network.trained_for))})


def _trained_for(path: Path) -> TrainedFor:
    try:
        said = TrainedFor(**json.loads(metadata_of(path).get("trained_for", "{}")))
        size, ends = said.pixel_size_m, said.pixel_range_m
        sizes = (float(min(ends)), float(max(ends))) if ends else None
        along, across = map(float, said.mask_excess)
        size = float(size) if size else None
        return TrainedFor(bool(said.stretch_8_bit), size, sizes, (along, across))
    except (ValueError, TypeError) as fault:
        raise ModelError(f"{path}: its trained_for entry is damaged: {fault}") from None


def _weight_sets(path: Path) -> dict[str, tuple[type[Network], Weights]]:
    """A set is whatever shares a prefix with an architecture's telltale key."""
    sets = {}
    for place, saved in tensor_groups(path).items():
        tensors = {INNER_WRAPPERS.sub("", key): tensor for key, tensor in saved.items()}
        kinds = {
            key.removesuffix(kind.telltale): kind
            for key in tensors
            for kind in ARCHITECTURES.values()
            if f".{key}".endswith(f".{kind.telltale}")
        }
        for prefix, kind in kinds.items():
            inner = tuple(each for each in kinds if len(each) > len(prefix))
            weights = {
                key.removeprefix(prefix): tensor
                for key, tensor in tensors.items()
                if key.startswith(prefix) and not key.startswith(inner)
            }
            name = place + (prefix if len(kinds) > 1 else "")
            sets[name.rstrip(".") or "top"] = kind, weights
    return sets


def _network(path: Path, kind: type[Network], saved: Weights) -> Network:
    weights = {
        key: tensor
        for key, tensor in saved.items()
        if not re.match(kind.never_run, key) and not key.endswith(COUNTERS)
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


def _check_against(expected: Weights, weights: Weights) -> None:
    for key, wanted in expected.items():
        if key.endswith(COUNTERS):
            continue
        found = tensor_named(weights, key)
        if found.shape != wanted.shape:
            raise ValueError(f"{key} has shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
        if not found.isfinite().all():
            raise ValueError(f"{key} holds NaN or infinity")
    for key in weights:
        if key not in expected:
            raise ValueError(f"{key} is not one of its keys")
