"""An ONNX graph in PyTorch, so that a GPU without TensorRT runs the very same files."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from shipdet_engine.engine.backends.torch_operators import ONLY, OPERATORS, SETTINGS_FROM
from shipdet_engine.errors import BackendError

CHANGE_TYPE = ("Cast", "QuantizeLinear")


@dataclass
class _Step:
    operator: str
    function: Callable[..., Tensor]
    inputs: list[str]
    settings: list[Any] = field(default_factory=list)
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
        arrays = _arrays_of(model)
        self._input, self._output = model.graph.input[0].name, model.graph.output[0].name
        self._observe, self._widen = observe, device == "cpu"
        if device != "cpu" and (lacking := unmapped_operators(model)):
            raise BackendError(f"the torch backend cannot run this {', '.join(lacking)} on a GPU")
        steps = {
            node.output[0]: _mapped(node, arrays) or _by_reference(node, model)
            for node in model.graph.node
        }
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
            inputs = [values[each] for each in step.inputs]
            if (
                self._widen
                and inputs[0].dtype == torch.float16
                and step.operator not in CHANGE_TYPE
            ):
                values[name] = _in_fp32(step, inputs)
            else:
                values[name] = step.function(*inputs, *step.settings)
            if step.operator == "Conv":
                # One channel has no layout of its own to pass on.
                values[name] = _channels_last(values[name])
            if self._observe:
                self._observe(name, values[name])
            for dead in step.last_uses:
                del values[dead]
        return values[self._output]


def _in_fp32(step: _Step, inputs: list[Tensor]) -> Tensor:
    result = step.function(
        *(x.float() if x.is_floating_point() else x for x in inputs), *step.settings
    )
    return result.half() if result.is_floating_point() else result


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def unmapped_operators(model: onnx.ModelProto) -> list[str]:
    arrays = _arrays_of(model)
    return sorted({node.op_type for node in model.graph.node if not _mapped(node, arrays)})


def _arrays_of(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def _mapped(node: onnx.NodeProto, arrays: dict[str, np.ndarray]) -> _Step | None:
    split = SETTINGS_FROM.get(node.op_type, len(node.input))
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()}
    try:
        settings = [arrays[name].tolist() if name else None for name in node.input[split:]]
        inspect.signature(OPERATORS[node.op_type]).bind(*node.input, **attributes)
        if node.op_type in ONLY and not ONLY[node.op_type](**attributes):
            return None
    except (KeyError, TypeError):
        return None
    if node.op_type == "Slice" and min((settings[3:] or [None])[0] or [1]) < 0:
        return None
    if node.op_type == "Resize" and (len(settings) < 2 or (settings[1] or [1, 1])[:2] != [1, 1]):
        return None
    if node.op_type.startswith("Conv") and np.ndim(arrays.get(node.input[1], [])) in (3, 5):
        return None
    function = partial(OPERATORS[node.op_type], **attributes)
    return _Step(node.op_type, function, [name for name in node.input[:split] if name], settings)


def _by_reference(node: onnx.NodeProto, model: onnx.ModelProto) -> _Step:
    """The onnx package's own NumPy form of an operator: slow, but enough to check a graph."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(node, opsets={"": model.opset_import[0].version})
    names = [name for name in node.input if name]

    def function(*inputs: Tensor) -> Tensor:
        arrays = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        return torch.tensor(np.array(evaluator.run(None, arrays)[0]))  # type: ignore[index]

    return _Step(node.op_type, function, names)


def _fuse_attention(steps: dict[str, _Step]) -> None:
    """MatMul, Softmax, MatMul become one kernel, which accumulates in FP32 without the casts."""

    def uncast(name: str) -> str:
        is_cast = name in steps and steps[name].operator == "Cast"
        return steps[name].inputs[0] if is_cast else name

    def cast_to(name: str) -> int | None:
        return getattr(steps[name].function, "keywords", {}).get("to") if name in steps else None

    def made_by(name: str, operator: str) -> _Step | None:
        step = steps.get(uncast(name))
        return step if step and step.operator == operator else None

    for name, step in steps.items():
        softmax = made_by(step.inputs[0], "Softmax") if step.operator == "MatMul" else None
        along_keys = softmax and getattr(softmax.function, "keywords", {}).get("axis", -1) == -1
        if softmax and along_keys and (scores := made_by(softmax.inputs[0], "MatMul")):
            inputs = [uncast(x) for x in (*scores.inputs, step.inputs[1])]
            # In a user's graph the three may differ in type, and then the casts must stay.
            casts = {cast_to(x) for x in (*scores.inputs, step.inputs[1])}
            if casts in ({None}, {onnx.TensorProto.FLOAT}):
                steps[name] = _Step("Attention", OPERATORS["Attention"], inputs)


def _live(steps: dict[str, _Step], output: str) -> dict[str, _Step]:
    """The steps that the output needs, each told which tensors nothing after it reads."""
    needed = {output}
    for name, step in reversed(steps.items()):
        if name in needed:
            step.last_uses = [each for each in dict.fromkeys(step.inputs) if each not in needed]
            needed.update(step.inputs)
    return {name: step for name, step in steps.items() if name in needed}
