"""Puts explicit INT8 Q/DQ pairs into a floating-point graph, in the form that a runtime needs.

Quantisation libraries each write one runtime's form, from a calibration of their own. Both forms
here come from the same ranges, and this pass is all that it takes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shipdet_engine.export.graph import INPUT, part_of

Range = tuple[float, float]
MOVES_VALUES = ("MaxPool", "Resize", "Concat")  # as good on integers, and much cheaper
SMALLEST_SCALE = 1e-7  # FP16 rounds anything much smaller to 0


@dataclass(frozen=True)
class Form:
    name: str
    symmetric: bool
    largest_weight: int


# TensorRT takes only symmetric int8.
TENSORRT = Form("tensorrt", symmetric=True, largest_weight=127)
# AVX2 adds pairs of uint8 x int8 products in 16 bits, which saturate unless weights have 7.
CPU = Form("cpu", symmetric=False, largest_weight=63)


def quantisable(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Convolutions, but not those that touch the pixels or the logits.

    The ViTs' products stay as they are: TensorRT fuses no INT8 attention, and OpenVINO's INT8 MLP
    is slower than its FP32 one.
    """
    nodes = model.graph.node
    after_one: set[str] = set()
    before_one: set[str] = set()
    for node in nodes:
        if node.op_type == "Conv" or after_one.intersection(node.input):
            after_one.add(node.output[0])
    for node in reversed(nodes):
        if node.op_type.startswith("Conv") or node.output[0] in before_one:
            before_one.update(node.input)
    return [
        node
        for node in nodes
        if node.op_type == "Conv" and node.input[0] in after_one and node.output[0] in before_one
    ]


def quantise(
    model: onnx.ModelProto,
    ranges: Mapping[str, Range],
    form: Form,
    float_parts: Collection[str] = (),
) -> onnx.ModelProto:
    """`ranges` are those of the FP32 graph's tensors, whose names every precision shares."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    rewriter = _Rewriter(result.graph, ranges, form)
    constants = {each.name for each in result.graph.initializer}
    layers = [
        node
        for node in quantisable(result)
        if part_of(node.name) not in float_parts and node.input[1] in constants
    ]
    for layer in layers:
        rewriter.want_integers(layer, 0)
    outputs = {layer.output[0] for layer in layers}
    padded = {node.input[0] for node in result.graph.node if node.op_type == "Pad"}
    for node in result.graph.node:
        # A residual sum fuses into its convolution only if the skip arrives as integers too.
        if node.op_type == "Add" and node.input[0] in outputs and node.input[1] not in constants:
            rewriter.want_integers(node, 1)
        # In a window, that makes the padded and shifted copies a quarter of the size. But TensorRT
        # fails on Orin where a Slice meets a DequantizeLinear with an FP16 scale.
        repeats = form is CPU and node.op_type == "Resize" and node.output[0] in padded
        if repeats and rewriter.has_range(node.input[0]) and part_of(node.name) not in float_parts:
            rewriter.want_integers(node, 0)
    rewriter.finish(layers)
    return result


def shifted(model: onnx.ModelProto, offset: float) -> onnx.ModelProto:
    """Adds to the logits, in place."""
    graph, output = model.graph, model.graph.output[0].name
    graph.node[-1].output[0] = "offset/logits"
    graph.initializer.append(numpy_helper.from_array(np.array(offset, np.float32), "offset/value"))
    graph.node.append(
        helper.make_node("Add", ["offset/logits", "offset/value"], [output], "offset/Add")
    )
    return model


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto, ranges: Mapping[str, Range], form: Form) -> None:
        self._graph, self._ranges, self._form = graph, dict(ranges), form
        self._producers = {node.output[0]: node for node in graph.node}
        self._arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._wanted: dict[tuple[str, int], str] = {}  # (node, input's position) to its tensor
        self._groups: dict[str, set[str]] = {}  # tensors that share a scale
        self._nodes: list[onnx.NodeProto] = []
        self._types: dict[str, np.dtype] = {INPUT: np.dtype(np.float32)}
        self._types |= {name: array.dtype for name, array in self._arrays.items()}
        for node in graph.node:
            source, output = node.input[0], node.output[0]
            self._types[output] = self._types[source]
            if node.op_type == "Cast":
                self._types[output] = helper.tensor_dtype_to_np_dtype(node.attribute[0].i)
                # Casts are numbered differently in each precision.
                self._ranges.pop(output, None)
                if source in self._ranges:
                    self._ranges[output] = self._ranges[source]

    def has_range(self, tensor: str) -> bool:
        return tensor in self._ranges

    def want_integers(self, node: onnx.NodeProto, position: int) -> None:
        tensor = self._wanted[node.name, position] = node.input[position]
        self._groups.setdefault(tensor, {tensor})
        mover = self._producers.get(tensor)
        if mover is None or mover.op_type not in MOVES_VALUES:
            return
        for index in range(len(mover.input) if mover.op_type == "Concat" else 1):
            self.want_integers(mover, index)
            joined = self._groups[tensor] | self._groups[mover.input[index]]
            self._groups |= dict.fromkeys(joined, joined)

    def finish(self, layers: list[onnx.NodeProto]) -> None:
        done: dict[str, str] = {}
        weighted = {layer.name for layer in layers}
        for node in self._graph.node:
            for position, tensor in enumerate(node.input):
                if (node.name, position) in self._wanted:
                    done[tensor] = done.get(tensor) or self._activation(tensor)
                    node.input[position] = done[tensor]
            if node.name in weighted:
                node.input[1] = self._weights(node.input[1])
            self._nodes.append(node)
        used = {name for node in self._nodes for name in node.input}
        constants = [
            numpy_helper.from_array(a, name) for name, a in self._arrays.items() if name in used
        ]
        ends = self._graph.input, self._graph.output
        self._graph.CopyFrom(helper.make_graph(self._nodes, self._graph.name, *ends, constants))

    def _activation(self, tensor: str) -> str:
        # A window's upsampled maps have no range of their own, and take their group's.
        known = [self._ranges[each] for each in self._groups[tensor] if each in self._ranges]
        extremes = [end for each in known for end in (*each, 0.0)]
        low, high = min(extremes), max(extremes)
        if self._form.symmetric:
            scale, zero = max(-low / 127, high / 127, SMALLEST_SCALE), np.array(0, np.int8)
        else:
            scale = max((high - low) / 254, SMALLEST_SCALE)
            zero = np.array(np.ceil(-low / scale), np.uint8)
        settings = self._store(tensor, scale=np.array(scale, self._types[tensor]), zero=zero)
        integers = self._append("QuantizeLinear", tensor, [tensor, *settings])
        return self._append("DequantizeLinear", tensor, [integers, *settings])

    def _weights(self, name: str) -> str:
        weights, limit = self._arrays[name], self._form.largest_weight
        peaks = np.abs(weights.astype(np.float32)).max(
            axis=tuple(range(1, weights.ndim)), keepdims=True
        )
        scale = np.maximum(peaks / limit, SMALLEST_SCALE).astype(weights.dtype)
        integers = np.round(weights / scale.astype(np.float32)).clip(-limit, limit).astype(np.int8)
        stored = self._store(
            name, integers=integers, scale=scale.ravel(), zero=np.zeros(scale.size, np.int8)
        )
        return self._append("DequantizeLinear", name, stored, axis=0)

    def _store(self, owner: str, **arrays: np.ndarray) -> list[str]:
        self._arrays |= {f"{owner}.{role}": array for role, array in arrays.items()}
        return [f"{owner}.{role}" for role in arrays]

    def _append(self, operator: str, owner: str, inputs: list[str], **attributes: int) -> str:
        name = f"{owner}.{operator}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name
