"""Our graphs' few operators in PyTorch, so that a GPU without TensorRT runs the very same files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from shipdet_engine.errors import BackendError

TYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}
CHANGE_TYPE = ("Cast", "QuantizeLinear")
# From this input on, an operator's inputs are settings, which PyTorch wants as Python lists.
SETTINGS_FROM = {"Pad": 1, "Reshape": 1, "Resize": 1, "Slice": 1}


def _conv(
    x: Tensor, kernel: Tensor, bias: Tensor, pads: Any = (0, 0), dilations: Any = 1
) -> Tensor:
    return functional.conv2d(x, kernel, bias, padding=pads[:2], dilation=dilations)


def _resize(
    x: Tensor, scales: list[float], mode: str, coordinate_transformation_mode: str
) -> Tensor:
    aligned = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(x, None, scales[2:], f"bi{mode}", aligned)


def _pad(x: Tensor, pads: list[int]) -> Tensor:
    return functional.pad(x, [n for axis in range(x.ndim)[::-1] for n in pads[axis :: x.ndim]])


def _attention(query: Tensor, key_columns: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key_columns.mT, value, scale=1.0)


def _quantise(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    limits = torch.iinfo(zero.dtype)
    return (x.float() / scale).round_().add_(zero).clamp_(limits.min, limits.max).to(zero.dtype)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 0) -> Tensor:
    along = (-1, *[1] * (x.ndim - axis - 1))
    return x.float().sub_(zero.reshape(along)).mul_(scale.reshape(along)).to(scale.dtype)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Attention": _attention,
    "Cast": lambda x, to: x.to(TYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "DequantizeLinear": _dequantise,
    "Div": torch.div,
    "Erf": torch.erf,
    "LayerNormalization": lambda x, gain, bias, axis, epsilon: functional.layer_norm(
        x, x.shape[axis:], gain, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides: functional.max_pool2d(x, kernel_shape, strides),
    "Mul": torch.mul,
    "Pad": _pad,
    "QuantizeLinear": _quantise,
    "Reshape": lambda x, shape: x.reshape([n or x.shape[i] for i, n in enumerate(shape)]),
    "Resize": _resize,
    "Slice": lambda x, starts, ends, axes: x.narrow(axes[0], starts[0], ends[0] - starts[0]),
    "Softmax": lambda x, axis: x.softmax(axis),
    "Transpose": lambda x, perm: x.permute(perm),
}


@dataclass
class _Step:
    operator: str
    inputs: list[str]
    settings: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    last_uses: list[str] = field(default_factory=list)


class TorchGraph:
    """A graph as a function from tiles to logits.

    On a CPU, FP16 operators compute in FP32 and round their result, as a GPU's do. `observe` gets
    every tensor; attention is then left unfused, so that its scores are among them.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        device: str = "cpu",
        observe: Callable[[str, Tensor], None] | None = None,
    ) -> None:
        arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self._input, self._output = model.graph.input[0].name, model.graph.output[0].name
        self._observe, self._widen = observe, device == "cpu"
        steps = {node.output[0]: _step(node, arrays) for node in model.graph.node}
        if observe is None:
            _fuse_attention(steps)
        self._steps = _live(steps, self._output)
        self._constants = {
            name: _channels_last(torch.tensor(arrays[name], device=device))
            for step in self._steps.values()
            for name in step.inputs
            if name in arrays
        }

    def __call__(self, tiles: Tensor) -> Tensor:
        values = {self._input: tiles, **self._constants}
        for name, step in self._steps.items():
            operator = partial(OPERATORS[step.operator], **step.attributes)
            inputs = [values[each] for each in step.inputs]
            if (
                self._widen
                and inputs[0].dtype == torch.float16
                and step.operator not in CHANGE_TYPE
            ):
                values[name] = operator(*(x.float() for x in inputs), *step.settings).half()
            else:
                values[name] = operator(*inputs, *step.settings)
            if step.operator == "Conv":
                # One channel has no layout of its own to pass on.
                values[name] = _channels_last(values[name])
            if self._observe:
                self._observe(name, values[name])
            for dead in step.last_uses:
                del values[dead]
        return values[self._output]


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def _step(node: onnx.NodeProto, arrays: dict[str, Any]) -> _Step:
    if node.op_type not in OPERATORS:
        raise BackendError(f"the torch backend has no {node.op_type} operator")
    split = SETTINGS_FROM.get(node.op_type, len(node.input))
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return _Step(
        node.op_type,
        list(node.input[:split]),
        [arrays[name].tolist() for name in node.input[split:] if name],
        {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()},
    )


def _fuse_attention(steps: dict[str, _Step]) -> None:
    """MatMul, Softmax, MatMul become one kernel, which accumulates in FP32 without the casts."""

    def uncast(name: str) -> str:
        is_cast = name in steps and steps[name].operator == "Cast"
        return steps[name].inputs[0] if is_cast else name

    def made_by(name: str, operator: str) -> _Step | None:
        step = steps.get(uncast(name))
        return step if step and step.operator == operator else None

    for name, step in steps.items():
        softmax = made_by(step.inputs[0], "Softmax") if step.operator == "MatMul" else None
        if softmax and (scores := made_by(softmax.inputs[0], "MatMul")):
            steps[name] = _Step("Attention", [uncast(x) for x in (*scores.inputs, step.inputs[1])])


def _live(steps: dict[str, _Step], output: str) -> dict[str, _Step]:
    """The steps that the output needs, each told which tensors nothing after it reads."""
    needed = {output}
    for name, step in reversed(steps.items()):
        if name in needed:
            step.last_uses = [each for each in dict.fromkeys(step.inputs) if each not in needed]
            needed.update(step.inputs)
    return {name: step for name, step in steps.items() if name in needed}
