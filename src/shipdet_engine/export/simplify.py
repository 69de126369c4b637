"""Rewrites a user's ONNX graph, of a fixed input size, into the plain form that we copy."""

import logging
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxscript import optimizer

from shipdet_engine.export.graph import OPSET

LARGEST_FOLDED = 1 << 26


def simplified(original: onnx.ModelProto) -> onnx.ModelProto:
    """With shape arithmetic and BatchNorm folded away, and one output to each node.

    Raises ValueError for what cannot be.
    """
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    model = onnx.shape_inference.infer_shapes(original, data_prop=True)
    _spell_out(model.graph)
    model = _folded(model)
    for node in model.graph.node:
        if node.domain not in ("", "ai.onnx") or any(a.HasField("g") for a in node.attribute):
            raise ValueError(f"its operator {node.op_type} is not a standard one without branches")
    [version] = {each.version for each in model.opset_import if each.domain in ("", "ai.onnx")}
    del model.opset_import[:]
    model.opset_import.add(domain="", version=version)
    if version < OPSET:
        model = _folded(onnx.version_converter.convert_version(model, OPSET))
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    _slice_splits(model.graph)
    read = {name for node in model.graph.node for name in node.input} | {model.graph.output[0].name}
    for node in model.graph.node:
        if read.intersection(node.output[1:]) - {""}:
            raise ValueError(f"its {node.op_type} has several outputs, which is not supported")
    _free_the_batch(model)
    return model


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    limits: dict[str, Any] = {
        "input_size_limit": LARGEST_FOLDED,
        "output_size_limit": LARGEST_FOLDED,
    }
    model = optimizer.optimize(model, **limits)
    # PyTorch's padding starts from one of these, which are otherwise left alone.
    optimizer.fold_constants(
        model, should_fold=lambda node: node.op_type == "ConstantOfShape" or None, **limits
    )
    return optimizer.optimize(model, **limits)


def _spell_out(graph: onnx.GraphProto) -> None:
    """The optimiser forgets dilation in SAME padding, and newer opsets lack an old resize mode."""
    shapes = _shapes(graph) | {each.name: list(each.dims) for each in graph.initializer}
    for node in graph.node:
        values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if values.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
            values |= {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
        elif (
            node.op_type == "Conv"
            and values.get("auto_pad", b"").startswith(b"SAME")
            and set(values.get("strides", [1])) == {1}
        ):
            kernel = np.array(values.get("kernel_shape") or shapes[node.input[1]][2:])
            both = (kernel - 1) * values.get("dilations", 1)
            before = (both + (values.pop("auto_pad") == b"SAME_LOWER")) // 2
            values["pads"] = [*before.tolist(), *(both - before).tolist()]
        else:
            continue
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(*each) for each in values.items())


def _shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    values = *graph.input, *graph.value_info, *graph.output
    return {v.name: [each.dim_value for each in v.type.tensor_type.shape.dim] for v in values}


def _constant(graph: onnx.GraphProto, array: Any) -> str:
    name = f"shipdet_constant_{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.array(array), name))
    return name


def _slice_splits(graph: onnx.GraphProto) -> None:
    shapes, nodes = _shapes(graph), []
    for node in graph.node:
        if node.op_type != "Split":
            nodes.append(node)
            continue
        axis, start = next((each.i for each in node.attribute if each.name == "axis"), 0), 0
        for output in node.output:
            stop = start + shapes[output][axis]
            settings = [_constant(graph, [number]) for number in (start, stop, axis)]
            nodes.append(helper.make_node("Slice", [node.input[0], *settings], [output]))
            start = stop
    copy = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copy.node)


def _free_the_batch(model: onnx.ModelProto) -> None:
    """Folding wrote a batch of 1 into shapes. `build` then tests whether this undid all of it."""
    graph, shapes = model.graph, _shapes(model.graph)
    arrays = {each.name: each for each in graph.initializer}
    for node in graph.node:
        before, after = (shapes.get(names[0], []) for names in (node.input or [""], node.output))
        if not (before[:1] == after[:1] == [1] and all(before) and all(after)):
            continue
        if node.op_type == "Reshape" and node.input[1] in arrays:
            node.input[1] = _constant(graph, [-1, *after[1:]])
            del node.attribute[:]
        elif node.op_type == "Resize" and len(node.input) == 4 and node.input[3] in arrays:
            scales = np.divide(after, before).astype(np.float32)
            if (scales == scales.round()).all() and "axes" not in [
                each.name for each in node.attribute
            ]:
                node.input[1:] = "", _constant(graph, scales)
