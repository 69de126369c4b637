"""A user's own ONNX network as one of our graphs: one channel in, ship logits out."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from shipdet_engine.export.exporter import HalfExcept
from shipdet_engine.export.graph import GraphWriter, Value

LEAST_PROBABILITY = 1e-4  # nearer to 0 or 1, FP32 no longer gives a logit precisely
# Any other operator stays in FP32.
IN_HALF = (
    *("Add", "AveragePool", "Concat", "Conv", "ConvTranspose", "HardSigmoid", "HardSwish"),
    *("LeakyRelu", "MatMul", "MaxPool", "Mul", "PRelu", "Relu", "Reshape", "Resize", "Sigmoid"),
    *("Slice", "Sub", "Tanh", "Transpose"),
)
# Exporters write these out. Left implicit, they need no support from the torch backend.
DEFAULTS = {
    "allowzero": 0,
    "antialias": 0,
    "auto_pad": b"NOTSET",
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "extrapolation_value": 0.0,
    "keep_aspect_ratio_policy": b"stretch",
    "noop_with_empty_axes": 0,
    "stash_type": 1,
    "storage_order": 0,
    "training_mode": 0,
    "transA": 0,
}


@dataclass(frozen=True)
class Ends:
    """How a network's input and output are to be read."""

    tile: int
    mean: tuple[float, ...]  # of grey levels, for each input channel
    deviation: tuple[float, ...]
    input_channels_last: bool
    output_channels: int
    output_channels_last: bool
    channel: int
    ends_in: str


def export_imported(
    model: onnx.ModelProto, ends: Ends, half_except: HalfExcept = None
) -> onnx.ModelProto:
    """`model` has its shapes inferred. Our input is normalised as its first channel is."""
    graph = GraphWriter(half_except, model.opset_import[0].version)
    with graph.part("input"), graph.in_fp32():
        x = _user_input(graph, ends)
    values: dict[str, Value | np.ndarray | str] = {model.graph.input[0].name: x, "": ""}
    values |= {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    types = {
        v.name: v.type.tensor_type.elem_type for v in (*model.graph.value_info, *model.graph.output)
    }
    layer, ending = 0, _ending(model.graph) if ends.ends_in == "probabilities" else set()
    for node in model.graph.node:
        layer += node.op_type.startswith("Conv")
        with graph.part(f"layer{layer}"):
            inputs = [values[name] for name in node.input]
            is_float = types.get(node.output[0], TensorProto.FLOAT) == TensorProto.FLOAT
            half = node.op_type in IN_HALF and is_float and node.output[0] not in ending
            result = _copy(graph, node, inputs, half)
            values[node.output[0]] = result if is_float else result.name
    output = values[model.graph.output[0].name]
    assert isinstance(output, Value)
    with graph.part("output"), graph.in_fp32():
        return graph.finish(_ship_logits(graph, output, ends), ends.tile)


def _ending(graph: onnx.GraphProto) -> set[str]:
    """The tensors that no weights follow. In FP16, a probability near 1 would lose its logit."""
    ending, needed = set(), {graph.output[0].name}
    for node in reversed(graph.node):
        if node.output[0] in needed and not node.op_type.startswith(("Conv", "MatMul", "Gemm")):
            ending.add(node.output[0])
            needed.update(node.input)
    return ending


def _user_input(graph: GraphWriter, ends: Ends) -> Value:
    x, mean, deviation = graph.input, np.array(ends.mean), np.array(ends.deviation)
    if len(mean) > 1:
        gain, offset = deviation[0] / deviation, (mean[0] - mean) / deviation
        x = graph.node(
            "Add", graph.node("Mul", x, gain[None, :, None, None]), offset[None, :, None, None]
        )
    return graph.transpose(x, 0, 2, 3, 1) if ends.input_channels_last else x


def _copy(
    graph: GraphWriter, node: onnx.NodeProto, inputs: list[Value | np.ndarray | str], half: bool
) -> Value:
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {k: v for k, v in attributes.items() if k not in DEFAULTS or v != DEFAULTS[k]}
    if node.op_type == "Reshape" and isinstance(inputs[1], np.ndarray) and inputs[1].all():
        attributes.pop("allowzero", None)
    for position, item in enumerate(inputs):
        is_setting = node.op_type == "Resize" and position > 0
        if isinstance(item, np.ndarray) and (is_setting or item.dtype != np.float32):
            inputs[position] = graph.constant(item) if item.size or not is_setting else ""
        elif is_setting and item:
            half = False
    if half:
        return graph.node(node.op_type, *inputs, **attributes)
    with graph.in_fp32():
        return graph.node(node.op_type, *inputs, **attributes)


def _ship_logits(graph: GraphWriter, x: Value, ends: Ends) -> Value:
    count, side, ship = ends.output_channels, ends.tile, ends.channel
    if ends.output_channels_last:
        x = graph.transpose(x, 0, 3, 1, 2)
    x = graph.reshape(x, -1, count, side, side)
    own = graph.slice(x, 1, ship, ship + 1) if count > 1 else x
    if ends.ends_in == "probabilities":
        own = graph.node("Clip", own, np.array(LEAST_PROBABILITY), np.array(1 - LEAST_PROBABILITY))
        return graph.node("Log", graph.node("Div", own, graph.node("Sub", np.array(1.0), own)))
    if ends.ends_in == "logits":
        return own
    # The logit of the softmax's share is this channel less the log-sum-exp of the others.
    hidden = np.where(np.arange(count) == ship, -1e30, 0)[None, :, None, None]
    others, axes = graph.node("Add", x, hidden), np.array([1])
    top = graph.node("ReduceMax", others, axes)
    mean = graph.node("ReduceMean", graph.node("Exp", graph.node("Sub", others, top)), axes)
    rest = graph.node(
        "Add", graph.node("Add", top, graph.node("Log", mean)), np.array(math.log(count))
    )
    return graph.node("Sub", own, rest)
