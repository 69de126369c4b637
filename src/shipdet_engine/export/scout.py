"""The scout's weights as an ONNX graph."""

import onnx

from shipdet_engine.export.blueprint import Weights, folded
from shipdet_engine.export.graph import GraphWriter

# Output channels, kernel side and stride. A layer that does not stride is residual.
LAYERS = ((16, 4, 2), (32, 3, 2), (48, 3, 2), (48, 3, 1), (64, 3, 2), (64, 3, 1), (64, 3, 1))


def export_scout(weights: Weights, tile: int) -> onnx.ModelProto:
    graph = GraphWriter()
    x, cells = graph.input, tile
    with graph.part("scout"):
        for index, (_, side, stride) in enumerate(LAYERS):
            layer = folded(weights, f"convs.{index}", f"norms.{index}")
            y = graph.node("Conv", x, *layer, pads=[1] * 4, strides=[stride] * 2)
            x = graph.node("Relu", graph.node("Add", y, x) if stride == 1 else y)
            cells = (cells + 2 - side) // stride + 1
        return graph.finish(graph.node("Conv", x, *folded(weights, "head")), tile, cells)
