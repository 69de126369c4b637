"""The scout's weights as an ONNX graph."""

import numpy as np
import onnx

from shipdet_engine.export.blueprint import Weights, folded
from shipdet_engine.export.graph import GraphWriter

# Output channels, kernel side and stride. A layer that does not stride is residual.
LAYERS = ((24, 6, 4), (32, 3, 2), (32, 3, 1), (48, 3, 2), (48, 3, 1), (48, 3, 1), (48, 3, 1))
# A root follows the first layer, since a faint ship has a fiftieth of the contrast of a coast.
ROOT_OFFSET = 1e-3


def export_scout(weights: Weights, tile: int) -> onnx.ModelProto:
    graph = GraphWriter()
    x, cells = graph.input, tile
    with graph.part("scout"):
        for index, (_, side, stride) in enumerate(LAYERS):
            layer = folded(weights, f"convs.{index}", f"norms.{index}")
            y = graph.node("Conv", x, *layer, pads=[1] * 4, strides=[stride] * 2)
            x = graph.node("Relu", graph.node("Add", y, x) if stride == 1 else y)
            if index == 0:
                x = graph.node("Sqrt", graph.node("Add", x, np.array(ROOT_OFFSET)))
            cells = (cells + 2 - side) // stride + 1
        return graph.finish(graph.node("Conv", x, *folded(weights, "head")), tile, cells)
