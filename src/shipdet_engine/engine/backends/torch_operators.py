"""ONNX operators in PyTorch: those of our own graphs, and those that segmentation networks use.

Attributes are keywords, so a node with one that is not handled here does not fit its signature.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

TYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}
PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
NO_PADS = (0, 0, 0, 0)
# From this input on, an operator's inputs are settings, which PyTorch wants as Python values.
SETTINGS_FROM = dict.fromkeys(
    (
        "Clip",
        "Pad",
        "ReduceMax",
        "ReduceMean",
        "Reshape",
        "Resize",
        "Slice",
        "Squeeze",
        "Unsqueeze",
    ),
    1,
)
# The forms of an operator that are handled, beyond its attributes' names.
ONLY: dict[str, Callable[..., bool]] = {
    "AveragePool": lambda kernel_shape, pads=NO_PADS, **_: len(kernel_shape) == 2 and _even(pads),
    "Cast": lambda to: to in TYPES,
    "Conv": lambda pads=NO_PADS, **_: len(pads) == 4,
    "ConvTranspose": lambda pads=NO_PADS, **_: _even(pads),
    "MaxPool": lambda kernel_shape, pads=NO_PADS, **_: len(kernel_shape) == 2 and _even(pads),
    "Pad": lambda mode="constant": mode in PAD_MODES,
    "Resize": lambda **attributes: _interpolation(**attributes) is not None,
}


def _even(pads: Sequence[int]) -> bool:
    return len(pads) == 4 and pads[:2] == pads[2:]


def _conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    pads: Any = NO_PADS,
    dilations: Any = 1,
    strides: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
) -> Tensor:
    if not _even(pads):
        x, pads = _pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]]), NO_PADS
    return functional.conv2d(x, kernel, bias, strides, pads[:2], dilations, group)


def _conv_transpose(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    pads: Any = NO_PADS,
    dilations: Any = 1,
    strides: Any = 1,
    group: int = 1,
    output_padding: Any = 0,
    kernel_shape: Any = None,
) -> Tensor:
    sizes = strides, pads[:2], output_padding, group, dilations
    return functional.conv_transpose2d(x, kernel, bias, *sizes)


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = 1,
    pads: Any = NO_PADS,
    dilations: Any = 1,
    ceil_mode: int = 0,
) -> Tensor:
    return functional.max_pool2d(x, kernel_shape, strides, pads[:2], dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = 1,
    pads: Any = NO_PADS,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    flags = bool(ceil_mode), bool(count_include_pad)
    return functional.avg_pool2d(x, kernel_shape, strides, pads[:2], *flags)


def _interpolation(
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
) -> dict[str, Any] | None:
    corners = coordinate_transformation_mode
    if mode == "linear" and corners in ("align_corners", "half_pixel", "pytorch_half_pixel"):
        return {"mode": "bilinear", "align_corners": corners == "align_corners"}
    if (mode, corners, nearest_mode) == ("nearest", "asymmetric", "floor"):
        return {"mode": "nearest"}
    if mode == "cubic" and corners in ("align_corners", "half_pixel", "pytorch_half_pixel"):
        return {"mode": "bicubic", "align_corners": corners == "align_corners"}
    return None


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def _gemm(
    x: Tensor, y: Tensor, bias: Any = 0, *, alpha: float = 1, beta: float = 1, transB: int = 0
) -> Tensor:
    return alpha * x @ (y.T if transB else y) + beta * bias


def _unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    return functools.reduce(Tensor.unsqueeze, sorted(a % (x.ndim + len(axes)) for a in axes), x)


def _resize(
    x: Tensor,
    roi: Any,
    scales: list[float] | None,
    sizes: list[int] | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    form = _interpolation(mode, coordinate_transformation_mode, nearest_mode) or {}
    return functional.interpolate(x, sizes and sizes[2:], scales[2:] if scales else None, **form)


def _pad(
    x: Tensor, pads: list[int], value: float | None = None, *, mode: str = "constant"
) -> Tensor:
    amounts = [n for axis in range(x.ndim)[::-1] for n in pads[axis :: x.ndim]]
    if mode == "constant":
        return functional.pad(x, amounts, value=value)
    return functional.pad(x, amounts[:4], PAD_MODES[mode])


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[n], ends[n], steps[n] if steps else 1)
    return x[tuple(index)]


def _attention(query: Tensor, key_columns: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key_columns.mT, value, scale=1.0)


def _quantise(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    limits = torch.iinfo(zero.dtype)
    return (x.float() / scale).round_().add_(zero).clamp_(limits.min, limits.max).to(zero.dtype)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 0) -> Tensor:
    along = (-1, *[1] * (x.ndim - axis - 1))
    return x.float().sub_(zero.reshape(along)).mul_(scale.reshape(along)).to(scale.dtype)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": lambda x: x.abs(),
    "Add": lambda x, y: x + y,
    "Attention": _attention,
    "AveragePool": _average_pool,
    "BatchNormalization": lambda x, gain, bias, mean, variance, epsilon=1e-5, momentum=0: (
        functional.batch_norm(x, mean, variance, gain, bias, eps=epsilon)
    ),
    "Cast": lambda x, to: x.to(TYPES[to]),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantise,
    "DepthToSpace": _depth_to_space,
    "Div": lambda x, y: x / y,
    "Erf": lambda x: x.erf(),
    "Exp": lambda x: x.exp(),
    "Floor": lambda x: x.floor(),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": lambda x: functional.hardswish(x),
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, gain, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=gain, bias=bias, eps=epsilon
    ),
    "LayerNormalization": lambda x, gain, bias=None, axis=-1, epsilon=1e-5: functional.layer_norm(
        x, x.shape[axis:], gain, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": lambda x: x.log(),
    "MatMul": lambda x, y: x @ y,
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mul": lambda x, y: x * y,
    "Pad": _pad,
    "Pow": lambda x, y: x**y,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "QuantizeLinear": _quantise,
    "ReduceMax": lambda x, axes, keepdims=1: x.amax(axes, bool(keepdims)),
    "ReduceMean": lambda x, axes, keepdims=1: x.mean(axes, bool(keepdims)),
    "Relu": lambda x: x.relu(),
    "Reshape": lambda x, shape: x.reshape([n or x.shape[i] for i, n in enumerate(shape)]),
    "Resize": _resize,
    "Sigmoid": lambda x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": lambda x: x.sqrt(),
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Sub": lambda x, y: x - y,
    "Tanh": lambda x: x.tanh(),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}
