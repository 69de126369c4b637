"""MTU-Net's weights as an ONNX graph, after rewrites that change nothing but rounding.

- BatchNorm is folded into the convolution before it.
- The first block's weights are summed over the three equal input channels.
- The token gather and its projection are one dilated convolution.
- The score scale is folded into Q, and `out_attention` into V.
- The class token is a key and a value only, since its output is dropped.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx

from shipdet_engine.export.graph import GraphWriter, Value

GRID = 64  # tokens along a side
TILE = 16 * GRID
EPSILON = 1e-5
CONTEXT_PARTS = ("vit2", "vit3", "vit4", "vit5")  # on F3, F2, F1 and F0


def export_mtunet(
    weights: Mapping[str, np.ndarray], half_except: Collection[str] | None = None
) -> onnx.ModelProto:
    """The graph takes one channel of normalised grey. It is FP32 unless given `half_except`."""
    graph = GraphWriter(half_except)
    network = _Network(graph, weights)
    maps = [network.stage("conv0_0", graph.input)]
    for level in range(1, 5):
        maps.append(network.stage(f"conv{level}_0", network.halve(maps[-1])))
    context = [network.vit(name, maps[3 - i]) for i, name in enumerate(CONTEXT_PARTS)]
    x = network.stage("conv3_1_1", *context, maps[4])
    for level in range(3, -1, -1):
        x = network.stage(f"conv{level}_{4 - level}", maps[level], network.double(x))
    with graph.part("final"):
        logits = network.conv(x, network.weight("final.weight"), network.weight("final.bias"))
    return graph.finish(logits, TILE)


class _Network:
    def __init__(self, graph: GraphWriter, weights: Mapping[str, np.ndarray]) -> None:
        self.graph, self.node, self.weights = graph, graph.node, weights

    def weight(self, key: str) -> np.ndarray:
        return self.weights[key].astype(np.float64)

    def halve(self, x: Value) -> Value:
        return self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    def double(self, x: Value) -> Value:
        scales = self.graph.constant(np.array([1, 1, 2, 2], np.float32))
        aligned = {"coordinate_transformation_mode": "align_corners"}
        return self.node("Resize", x, "", scales, mode="linear", **aligned)

    def stage(self, name: str, *inputs: Value) -> Value:
        index = 0
        while f"{name}.{index}.conv1.weight" in self.weights:
            with self.graph.part(f"{name}.{index}"):
                x = self.node("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
                inputs = (self.block(f"{name}.{index}", x),)
            index += 1
        return inputs[0]

    def block(self, name: str, x: Value) -> Value:
        y = self.node("LeakyRelu", self.conv_bn(x, f"{name}.conv1", f"{name}.bn1"), alpha=0.01)
        if f"{name}.shortcut.0.weight" in self.weights:
            x = self.conv_bn(x, f"{name}.shortcut.0", f"{name}.shortcut.1")
        y = self.conv_bn(y, f"{name}.conv2", f"{name}.bn2")
        return self.node("LeakyRelu", self.node("Add", y, x), alpha=0.01)

    def conv_bn(self, x: Value, conv: str, bn: str) -> Value:
        gain = self.weight(f"{bn}.weight") / np.sqrt(self.weight(f"{bn}.running_var") + EPSILON)
        kernel = self.weight(f"{conv}.weight") * gain[:, None, None, None]
        bias = (self.weight(f"{conv}.bias") - self.weight(f"{bn}.running_mean")) * gain
        if x == self.graph.input:
            kernel = kernel.sum(axis=1, keepdims=True)
        return self.conv(x, kernel, bias + self.weight(f"{bn}.bias"))

    def conv(self, x: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        return self.node("Conv", x, kernel, bias, pads=[kernel.shape[-1] // 2] * 4)

    def vit(self, name: str, features: Value) -> Value:
        layer = f"{name}.transformer.layer_blocks.0"
        with self.graph.part(name):
            with_class = self.tokens(name, features)
            x = self.node("Slice", with_class, *np.array([[1], [1 + GRID**2], [1]]))
            attended = self.attention(f"{layer}.multi_head_attention", x, with_class)
            x = self.layer_norm(f"{layer}.layer_norm1", self.node("Add", x, attended))
            mixed = self.mlp(f"{layer}.mlp.mlp_layers", x)
            x = self.layer_norm(f"{layer}.layer_norm2", self.node("Add", x, mixed))
            x = self.node("Transpose", x, perm=[0, 2, 1])
            return self.node("Reshape", x, np.array([0, 0, GRID, GRID]))

    def tokens(self, name: str, features: Value) -> Value:
        """(batch, 4097, width): the class token, then the lattices, with positions added."""
        projection = self.weight(f"{name}.projection.weight")
        points = 2 ** (1 + CONTEXT_PARTS.index(name))
        kernel = projection.reshape(len(projection), points, points, -1).transpose(0, 3, 1, 2)
        bias = self.weight(f"{name}.projection.bias")
        x = self.node("Conv", features, kernel, bias, dilations=[GRID, GRID])
        x = self.node("Reshape", x, np.array([0, 0, GRID**2]))
        x = self.node("Transpose", x, perm=[0, 2, 1])
        table = self.weight(f"{name}.embedding")
        table[0] += self.weight(f"{name}.cls_token").ravel()
        return self.node("Add", self.node("Pad", x, np.array([0, 1, 0, 0, 0, 0])), table[None])

    def attention(self, name: str, tokens: Value, with_class: Value) -> Value:
        qkv = self.weight(f"{name}.qkv_layer.weight")
        width = qkv.shape[1]

        def head(x: Value, matrix: np.ndarray) -> Value:
            # With a bias, even of zeros, TensorRT fuses the attention at every batch size.
            x = self.linear(x, matrix, np.zeros(width))
            return self.node("Reshape", x, np.array([0, 1, -1, width]))

        query = head(tokens, qkv[0::3] * width / 2)
        key = self.node("Transpose", head(with_class, qkv[1::3]), perm=[0, 1, 3, 2])
        value = head(with_class, self.weight(f"{name}.out_attention.weight") @ qkv[2::3])
        # The scores are large and the softmax sharp. TensorRT reads these casts as a request to
        # accumulate in FP32, and still fuses.
        with self.graph.in_fp32():
            scores = self.node("MatMul", query, key)
        shares = self.node("Softmax", scores, axis=-1)
        with self.graph.in_fp32():
            x = self.node("MatMul", shares, value)
        return self.node("Reshape", x, np.array([0, -1, width]))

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
