"""Logits recorded from the authors' implementation, and the formula for its weights and input."""

import json
import zlib
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
PAPER, SMALL = "mtunet_resnet18_w16", "mtunet_resnet10_w4"
MPANET = "mpanet_3branch_256"


def weights(case):
    shapes = json.loads((HERE / f"{case}.keys.json").read_text())
    return {key: value(key, shape) for key, shape in shapes.items()}


def value(key, shape):
    kind = key.rpartition(".")[2]
    if kind in ("num_batches_tracked", "flatten_index"):
        return np.zeros(shape, np.int64)
    if kind == "weight" and len(shape) > 1:
        centre, spread = 0, np.sqrt(3 / np.prod(shape[1:])) * (0.25 if "qkv_layer" in key else 1)
    else:
        spreads = {
            "weight": (0.9, 0.25),
            "running_var": (1, 0.5),
            "bias": (0, 0.1),
            "running_mean": (0, 0.1),
        }
        centre, spread = spreads.get(kind, (0, 0.5))
    noise = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    return (centre + spread * noise).astype(np.float32)


def grey(side=1024):
    rng = np.random.RandomState(0)
    down, across = np.mgrid[:side, :side] / side
    levels = 15 + 30 * down + 20 * across**2 + rng.uniform(0, 25, down.shape)
    for top, left in rng.randint(0, side - 8, (40, 2)):
        levels[top : top + 3, left : left + 7] += 120
    return levels.clip(0, 255).astype(np.uint8)


def tile():
    return ((grey() / 255 - 0.1583) / 0.0885).astype(np.float32)[None, None]


def error(case, logits):
    recorded = np.load(HERE / f"{case}.logits.npy")
    step = 3 if case == MPANET else 11
    difference = np.squeeze(logits)[::step, ::step] - recorded
    return np.linalg.norm(difference) / np.linalg.norm(recorded - recorded.mean())


def save_checkpoint(path, arrays, prefix=""):
    import torch

    state = {prefix + key: torch.from_numpy(array) for key, array in arrays.items()}
    torch.save({"epoch": 3, "state_dict": state, "loss": 0.5, "mean_IOU": np.float64(0.5)}, path)
    return path
