"""Cuts out the part of an ONNX graph that has no block kernel."""

from collections.abc import Callable, Mapping

import onnx
from onnx import NodeProto, TensorProto, helper

from shipdet_engine.engine.blocks.program import QUERIES


def island_graph(
    model: onnx.ModelProto,
    makers: Mapping[str, NodeProto],
    output: str,
    is_shore: Callable[[str], bool],
) -> tuple[onnx.ModelProto, list[str], bool]:
    """What makes `output` from the nearest shores; those shores; and whether it is one of our ViTs.

    A ViT then takes the numbers of the tokens that are wanted, and gives (1, tokens, channels).
    """
    inside, shores, waiting = {output}, [], list(makers[output].input)
    while waiting:
        if (name := waiting.pop()) in inside or name in shores:
            continue
        if is_shore(name):
            shores.append(name)
        else:
            inside.add(name)
            waiting += makers[name].input if name in makers else ()
    graph = model.graph
    nodes = [node for node in graph.node if inside.intersection(node.output)]
    types = {each.name: each for each in (*graph.input, *graph.value_info)}
    inputs, slices = [types[name] for name in shores], [n for n in nodes if n.op_type == "Slice"]

    if is_context := output.startswith("vit") and len(slices) == 1:
        # Its one slice drops the class token, and all that follows treats each token alone.
        [queries], output = slices, nodes[-2].input[0]
        gather = helper.make_node("Gather", [queries.input[0], QUERIES], queries.output, axis=1)
        nodes = [gather if node is queries else node for node in nodes[:-2]]
        inputs.append(helper.make_tensor_value_info(QUERIES, TensorProto.INT32, ["tokens"]))
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    constants = [each for each in graph.initializer if each.name in inside]
    island = helper.make_graph(nodes, "island", inputs, outputs, constants)
    versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
    return helper.make_model(island, **versions), shores, is_context
