"""MTU-Net's weights as an ONNX graph, after rewrites that change nothing but rounding.

- BatchNorm is folded into the convolution before it.
- The first block's weights are summed over the three equal input channels.
- The token gather and its projection are one dilated convolution.
- The score scale is folded into Q, and `out_attention` into V.
- The class token is a key and a value only, since its output is dropped.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

from shipdet_engine.export.exporter import EPSILON, Exporter, HalfExcept, Weights, folded
from shipdet_engine.export.graph import GraphWriter, Value
from shipdet_engine.export.windows import WindowWriter

GRID = 64  # tokens along a side
TILE = 16 * GRID
CONTEXT_PARTS = ("vit2", "vit3", "vit4", "vit5")  # on F3, F2, F1 and F0
FUSION = "conv3_1_1"


def exporter(weights: Weights) -> Exporter:
    dense, windows = partial(export_mtunet, weights), partial(export_windows, weights)
    return Exporter(dense, CONTEXT_PARTS, windows, context=f"{FUSION}.0/Concat_1")


def export_mtunet(weights: Weights, half_except: HalfExcept = None) -> onnx.ModelProto:
    """The graph takes one channel of normalised grey."""
    graph = GraphWriter(half_except)
    network = _Network(graph, weights, graph.input)
    maps = network.encode()
    context = [network.vit(name, maps[3 - i]) for i, name in enumerate(CONTEXT_PARTS)]
    x = network.stage(FUSION, *context, maps[4])
    logits = network.decode(x, maps, lambda x, level: graph.double(x, "align_corners"))
    return graph.finish(logits, TILE)


def export_windows(
    weights: Weights, fusion_means: np.ndarray, half_except: HalfExcept = None
) -> onnx.ModelProto:
    """The convolutions alone, on any part of a tile, with the ViTs' outputs at their means."""
    graph = WindowWriter(TILE, half_except)
    network = _Network(graph, weights, graph.grey)
    maps = network.encode()
    with graph.part(f"{FUSION}.0"):
        x = network.fuse_with_means(f"{FUSION}.0", maps[4], fusion_means, graph.ones(level=4))
    return graph.finish_windows(network.decode(x, maps, graph.double_in_tile))


class _Network:
    def __init__(self, graph: GraphWriter, weights: Weights, grey: Value) -> None:
        self.graph, self.node, self.weights, self.grey = graph, graph.node, weights, grey

    def weight(self, key: str) -> np.ndarray:
        return self.weights[key].astype(np.float64)

    def encode(self) -> list[Value]:
        maps = [self.stage("conv0_0", self.grey)]
        for level in range(1, 5):
            halved = self.node("MaxPool", maps[-1], kernel_shape=[2, 2], strides=[2, 2])
            maps.append(self.stage(f"conv{level}_0", halved))
        return maps

    def decode(self, x: Value, maps: list[Value], double: Callable[[Value, int], Value]) -> Value:
        for level in range(3, -1, -1):
            x = self.stage(f"conv{level}_{4 - level}", maps[level], double(x, level))
        with self.graph.part("final"):
            return self.conv(x, *folded(self.weights, "final"))

    def stage(self, name: str, *inputs: Value) -> Value:
        index = 0
        while f"{name}.{index}.conv1.weight" in self.weights:
            with self.graph.part(f"{name}.{index}"):
                x = self.node("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
                inputs = (self.block(f"{name}.{index}", x),)
            index += 1
        return inputs[0]

    def block(self, name: str, x: Value) -> Value:
        y = self.conv_bn(x, f"{name}.conv1", f"{name}.bn1")
        if f"{name}.shortcut.0.weight" in self.weights:
            x = self.conv_bn(x, f"{name}.shortcut.0", f"{name}.shortcut.1")
        return self.rest_of_block(name, y, x)

    def fuse_with_means(self, name: str, x: Value, means: np.ndarray, ones: Value) -> Value:
        """A block whose first input channels are constant. `x` holds the others."""
        first, first_bias = folded(self.weights, f"{name}.conv1", f"{name}.bn1")
        skip, skip_bias = folded(self.weights, f"{name}.shortcut.0", f"{name}.shortcut.1")
        count = first.shape[1] - len(first)
        y = self.conv(x, first[:, count:], first_bias)
        x = self.conv(x, skip[:, count:], skip_bias + skip[:, :count, 0, 0] @ means[:count])
        # Not a bias, since zero padding makes it differ at the edges.
        constant = np.einsum("oikl,i->okl", first[:, :count], means[:count])[:, None]
        y = self.node("Add", self.conv(ones, constant, np.zeros(len(first))), y)
        return self.rest_of_block(name, y, x)

    def rest_of_block(self, name: str, first: Value, skip: Value) -> Value:
        y = self.conv_bn(self.node("LeakyRelu", first, alpha=0.01), f"{name}.conv2", f"{name}.bn2")
        return self.node("LeakyRelu", self.node("Add", y, skip), alpha=0.01)

    def conv_bn(self, x: Value, conv: str, bn: str) -> Value:
        kernel, bias = folded(self.weights, conv, bn)
        return self.conv(x, kernel.sum(axis=1, keepdims=True) if x == self.grey else kernel, bias)

    def conv(self, x: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        return self.node("Conv", x, kernel, bias, pads=[kernel.shape[-1] // 2] * 4)

    def vit(self, name: str, features: Value) -> Value:
        layer = f"{name}.transformer.layer_blocks.0"
        with self.graph.part(name):
            with_class = self.tokens(name, features)
            x = self.graph.slice(with_class, 1, 1)
            attended = self.attention(f"{layer}.multi_head_attention", x, with_class)
            x = self.layer_norm(f"{layer}.layer_norm1", self.node("Add", x, attended))
            mixed = self.mlp(f"{layer}.mlp.mlp_layers", x)
            x = self.layer_norm(f"{layer}.layer_norm2", self.node("Add", x, mixed))
            x = self.graph.transpose(x, 0, 2, 1)
            return self.graph.reshape(x, 0, 0, GRID, GRID)

    def tokens(self, name: str, features: Value) -> Value:
        """(batch, 4097, width): the class token, then the lattices, with positions added."""
        projection = self.weight(f"{name}.projection.weight")
        points = 2 ** (1 + CONTEXT_PARTS.index(name))
        kernel = projection.reshape(len(projection), points, points, -1).transpose(0, 3, 1, 2)
        bias = self.weight(f"{name}.projection.bias")
        x = self.node("Conv", features, kernel, bias, dilations=[GRID, GRID])
        x = self.graph.reshape(x, 0, 0, GRID**2)
        x = self.graph.transpose(x, 0, 2, 1)
        table = self.weight(f"{name}.embedding")
        table[0] += self.weight(f"{name}.cls_token").ravel()
        return self.node("Add", self.node("Pad", x, np.array([0, 1, 0, 0, 0, 0])), table[None])

    def attention(self, name: str, tokens: Value, with_class: Value) -> Value:
        qkv = self.weight(f"{name}.qkv_layer.weight")
        width = qkv.shape[1]

        def head(x: Value, matrix: np.ndarray) -> Value:
            # With a bias, even of zeros, TensorRT fuses the attention at every batch size.
            x = self.linear(x, matrix, np.zeros(width))
            return self.graph.reshape(x, 0, 1, -1, width)

        query = head(tokens, qkv[0::3] * width / 2)
        key = self.graph.transpose(head(with_class, qkv[1::3]), 0, 1, 3, 2)
        value = head(with_class, self.weight(f"{name}.out_attention.weight") @ qkv[2::3])
        # The scores are large and the softmax sharp. TensorRT reads these casts as a request to
        # accumulate in FP32, and still fuses.
        with self.graph.in_fp32():
            scores = self.node("MatMul", query, key)
        shares = self.node("Softmax", scores, axis=-1)
        with self.graph.in_fp32():
            x = self.node("MatMul", shares, value)
        return self.graph.reshape(x, 0, -1, width)

    def mlp(self, name: str, x: Value) -> Value:
        x = self.linear(x, self.weight(f"{name}.0.weight"), self.weight(f"{name}.0.bias"))
        gate = self.node("Erf", self.node("Div", x, np.array(math.sqrt(2))))
        x = self.node("Mul", x, self.node("Add", gate, np.array(1.0)))
        x = self.node("Mul", x, np.array(0.5))
        return self.linear(x, self.weight(f"{name}.3.weight"), self.weight(f"{name}.3.bias"))

    def linear(self, x: Value, matrix: np.ndarray, bias: np.ndarray) -> Value:
        return self.node("Add", self.node("MatMul", x, matrix.T), bias)

    def layer_norm(self, name: str, x: Value) -> Value:
        gain, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        with self.graph.in_fp32():
            return self.node("LayerNormalization", x, gain, bias, axis=-1, epsilon=EPSILON)
