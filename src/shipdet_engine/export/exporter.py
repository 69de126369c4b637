"""What `build` needs of a network's export, and the arithmetic that exports share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

Weights = Mapping[str, np.ndarray]
HalfExcept = Collection[str] | None  # the parts left out of FP16, or None for an FP32 graph
EPSILON = 1e-5


@dataclass(frozen=True)
class Exporter:
    dense: Callable[[HalfExcept], onnx.ModelProto]
    delicate: tuple[str, ...] = ()  # the parts to keep in FP32 if FP16 disagrees
    # Only for a network that can run on part of a tile. It gets the mean of each channel of the
    # dense graph's tensor `context`, in place of what depends on the whole tile.
    windows: Callable[[np.ndarray, HalfExcept], onnx.ModelProto] | None = None
    context: str | None = None
    largest_batch: int | None = None
    unfit_backends: tuple[str, ...] = ()


def norm_affine(weights: Weights, norm: str) -> tuple[np.ndarray, np.ndarray]:
    """A BatchNorm as a gain and an offset."""
    scale, shift, mean, variance = (
        weights[f"{norm}.{key}"].astype(np.float64)
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale / np.sqrt(variance + EPSILON)
    return gain, shift - mean * gain


def folded(weights: Weights, conv: str, norm: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A convolution's kernel and bias, with the BatchNorm that follows it."""
    kernel = weights[f"{conv}.weight"].astype(np.float64)
    bias = weights.get(f"{conv}.bias", np.zeros(len(kernel))).astype(np.float64)
    if norm is None:
        return kernel, bias
    gain, offset = norm_affine(weights, norm)
    return (kernel.T * gain).T, bias * gain + offset
