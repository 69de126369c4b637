"""The scout's weights as an ONNX graph."""

import onnx

from shipdet_engine.export.exporter import Weights, folded
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.models.scout_layers import LAYERS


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
