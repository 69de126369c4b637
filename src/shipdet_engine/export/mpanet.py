"""MPANet's weights as an ONNX graph, after rewrites that change nothing but rounding.

- Each branch's patches run as one batch.
- Every BatchNorm is folded into a convolution or a position table. The scores' BatchNorm adds the
  same to a whole row, which the softmax ignores.
- The three scores are one expression, and are never stacked.
- Only the ship's channel of the head is computed.
"""

from functools import partial

import numpy as np
import onnx

from shipdet_engine.export.axial import axial_attention
from shipdet_engine.export.exporter import Exporter, HalfExcept, Weights, folded
from shipdet_engine.export.graph import GraphWriter, Value

PATCHES = {"": 1, "_p": 4, "_p2": 2}  # along a side, by the suffix of the branch's keys
STRIDING_STAGES = (2, 3)


def exporter(weights: Weights) -> Exporter:
    suffix = ".qkv_transform.weight"
    attentions = tuple(key.removesuffix(suffix) for key in weights if key.endswith(suffix))
    return Exporter(partial(export_mpanet, weights), attentions)


def export_mpanet(weights: Weights, half_except: HalfExcept = None) -> onnx.ModelProto:
    graph, tile = GraphWriter(half_except), weights["layer1.0.hight_block.relative"].shape[1] + 1
    maps = [
        _Branch(graph, weights, suffix, tile).run()
        for suffix in PATCHES
        if f"conv1{suffix}.weight" in weights
    ]
    with graph.part("decoderf"):
        x = maps[0]
        for other in maps[1:]:
            x = graph.node("Add", x, other)
        x = graph.node("Relu", _conv(graph, x, *folded(weights, "decoderf")))
    with graph.part("adjust"):
        kernel, bias = folded(weights, "adjust")
        return graph.finish(_conv(graph, x, kernel[1:], bias[1:]), tile)


def _conv(
    graph: GraphWriter, x: Value, kernel: np.ndarray, bias: np.ndarray, stride: int = 1
) -> Value:
    pads = [kernel.shape[-1] // 2] * 4
    return graph.node("Conv", x, kernel, bias, pads=pads, strides=[stride] * 2)


class _Branch:
    def __init__(self, graph: GraphWriter, weights: Weights, suffix: str, tile: int) -> None:
        self.graph, self.weights, self.suffix, self.tile = graph, weights, suffix, tile
        self.count, self.patch = PATCHES[suffix], tile // PATCHES[suffix]

    def run(self) -> Value:
        x, side, maps = self.stem(), self.patch // 2, []
        for stage in self.numbers("layer{}" + f"{self.suffix}.0.bn1.weight", 1):
            for index in self.numbers(f"layer{stage}{self.suffix}" + ".{}.bn1.weight", 0):
                stride = 2 if stage in STRIDING_STAGES and index == 0 else 1
                x = self.block(f"layer{stage}{self.suffix}.{index}", x, side, stride)
                side //= stride
            maps.append((x, side))

        steps = self.numbers("decoder{}" + f"{self.suffix}.weight", 1)
        targets: list[tuple[Value | None, int]] = [(None, self.patch), *maps]
        for step, (skip, wanted) in zip(steps, targets[len(steps) - 1 :: -1], strict=True):
            with self.graph.part(name := f"decoder{step}{self.suffix}"):
                x = self.conv(x, name)
                x = self.relu(self.graph.double(x, "half_pixel") if wanted > side else x)
                x, side = self.graph.node("Add", x, skip) if skip else self.joined(x), wanted
        return x

    def numbers(self, key: str, first: int) -> list[int]:
        return [number for number in range(first, 6) if key.format(number) in self.weights]

    def stem(self) -> Value:
        with self.graph.part(f"stem{self.suffix}"):
            x = self.cut(self.graph.input)
            for number in (1, 2, 3):
                kernel, bias = folded(
                    self.weights, *(f"{k}{number}{self.suffix}" for k in ("conv", "bn"))
                )
                if number == 1:
                    kernel = kernel.sum(axis=1, keepdims=True)
                x = _conv(self.graph, x, kernel, bias, stride=2 if number == 1 else 1)
                x = x if self.suffix == "_p2" else self.relu(x)
        return x

    def block(self, name: str, x: Value, side: int, stride: int) -> Value:
        graph = self.graph
        with graph.part(name):
            y = self.relu(self.conv(x, f"{name}.conv_down", f"{name}.bn1"))
        for attention, along_rows in (
            (f"{name}.hight_block", False),
            (f"{name}.width_block", True),
        ):
            with graph.part(attention):
                y = axial_attention(graph, self.weights, attention, y, side, along_rows)
        with graph.part(name):
            if stride > 1:
                y = graph.node("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2])
            if f"{name}.downsample.0.weight" in self.weights:
                x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            y = self.conv(self.relu(y), f"{name}.conv_up", f"{name}.bn2")
            return self.relu(graph.node("Add", y, x))

    def cut(self, x: Value) -> Value:
        if self.count == 1:
            return x
        graph, count, patch = self.graph, self.count, self.patch
        x = graph.transpose(graph.reshape(x, -1, patch, count, patch), 0, 2, 1, 3)
        return graph.reshape(x, -1, 1, patch, patch)

    def joined(self, x: Value) -> Value:
        if self.count == 1:
            return x
        graph, count, patch = self.graph, self.count, self.patch
        x = graph.reshape(graph.transpose(x, 0, 2, 3, 1), -1, count, patch, patch * 16)
        x = graph.reshape(graph.transpose(x, 0, 2, 1, 3), -1, self.tile, self.tile, 16)
        return graph.transpose(x, 0, 3, 1, 2)

    def conv(self, x: Value, conv: str, norm: str | None = None, stride: int = 1) -> Value:
        return _conv(self.graph, x, *folded(self.weights, conv, norm), stride)

    def relu(self, x: Value) -> Value:
        return self.graph.node("Relu", x)
