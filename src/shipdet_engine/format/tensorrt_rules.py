"""Refuses Q/DQ forms that TensorRT's parser accepts and then runs wrongly or slowly."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

PAIR = ("QuantizeLinear", "DequantizeLinear")


def qdq_faults(model: onnx.ModelProto) -> Iterator[str]:
    constants = {each.name: each for each in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))

    def made_by(name: str, *operators: str) -> onnx.NodeProto | None:
        node = producers.get(name)
        return node if node and node.op_type in operators else None

    for node in model.graph.node:
        if node.op_type in PAIR:
            yield from (f"{node.name}: {fault}" for fault in _pair_faults(node, constants, opset))
        elif node.op_type == "Conv" and any(made_by(bias, *PAIR) for bias in node.input[2:]):
            yield f"{node.name}: its bias must stay in floating point"
        elif node.op_type in ("Relu", "LeakyRelu") and (last := made_by(node.input[0], *PAIR)):
            first = made_by(last.input[0], *PAIR)
            if first and made_by(first.input[0], "Conv"):
                yield f"{node.name}: nothing may come between a convolution and its activation"


def _pair_faults(
    node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], opset: int
) -> Iterator[str]:
    if len(node.input) < 3 or not set(node.input[1:]) <= set(constants):
        yield "its scale and zero point must be constants"
        return
    scale, zero = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
    axis = next((each.i for each in node.attribute if each.name == "axis"), 1)
    if zero.dtype != np.int8 or zero.any():
        yield "it must be symmetric int8, with zero point 0"
    if not (np.isfinite(scale) & (scale > 0)).all():
        yield "its scales must be positive"
    if scale.dtype == np.float16 and opset < 19:
        yield "FP16 scales need opset 19"
    if node.input[0] not in constants:
        if scale.size != 1:
            yield "an activation must have one scale"
    elif axis != 0 or scale.size != constants[node.input[0]].dims[0]:
        yield "weights must have a scale for each output channel, on axis 0"
