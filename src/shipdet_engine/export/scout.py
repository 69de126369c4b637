"""The scout's weights as an ONNX graph."""

import onnx

from shipdet_engine.export.exporter import Weights, folded
from shipdet_engine.export.graph import GraphWriter
from shipdet_engine.kernels.cells import CELL, cells_along
from shipdet_engine.models.scout_layers import LAYERS


def export_scout(weights: Weights, tile: int) -> onnx.ModelProto:
    graph = GraphWriter()
    x, cells = graph.input, cells_along(tile)
    with graph.part("scout"):
        for index, layer in enumerate(LAYERS):
            kernel = folded(weights, f"convs.{index}", f"norms.{index}")
            # A tile that ends inside a cell is padded to the end of it.
            pads = [1, 1, *[1 + max(0, cells * CELL - tile) * (index == 0)] * 2]
            y = graph.node("Conv", x, *kernel, pads=pads, strides=[layer.stride] * 2)
            x = graph.node("Relu", graph.node("Add", y, x) if layer.inputs == layer.outputs else y)
            if layer.pooled:
                x = graph.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        return graph.finish(graph.node("Conv", x, *folded(weights, "head")), tile, cells)
