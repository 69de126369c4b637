"""Turns an ONNX graph into a program. What has no kernel becomes an island, which OpenVINO runs."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from shipdet_engine.engine.blocks.island_graphs import island_graph
from shipdet_engine.engine.blocks.program import TILES, Program, Step
from shipdet_engine.errors import BackendError
from shipdet_engine.kernels.blocks import BLOCK, CHUNK, in_chunks, packed_taps

LARGEST_MAP = 1 << 30  # floats, since the kernels index them in 32 bits
DOUBLINGS = {
    (b"linear", b"align_corners"): "align_corners",
    (b"linear", b"half_pixel"): "half_pixel",
    (b"linear", b"pytorch_half_pixel"): "half_pixel",
    (b"nearest", b"asymmetric"): "nearest",
    (b"nearest", b"half_pixel"): "nearest",
}
Emit = Callable[[str], str]  # adds the steps that make the tensor of that name


def lower(model: onnx.ModelProto) -> Program:
    """The program takes any number of tiles, whatever the model's batch."""
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = 1
    lowering = _Lowering(onnx.shape_inference.infer_shapes(model, data_prop=True))
    try:
        lowering.map_of(model.graph.output[0].name)
    except RecursionError:
        raise BackendError("the graph is too deep for the halide backend") from None
    return Program(lowering.shapes[TILES][-1], list(lowering.steps.values()), lowering.arrays)


class _Lowering:
    """Works back from the output, so each step follows those that it reads."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        self.steps: dict[str, Step] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.makers = {name: node for node in graph.node for name in node.output}
        self.uses = Counter(name for node in graph.node for name in node.input)
        self.constants = {each.name: each for each in graph.initializer}
        self.shapes = {
            each.name: [size.dim_value for size in each.type.tensor_type.shape.dim]
            for each in (*graph.input, *graph.value_info, *graph.output)
            if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        }

    def map_of(self, name: str) -> str:
        if name in self.steps:
            return name
        return (self._kernel_for(name) or self._island)(name)

    def _kernel_for(self, name: str) -> Emit | None:
        if not (node := self.makers.get(name)) or not self._is_map(name):
            return None
        first, op, settings = node.input[0], node.op_type, _settings(node)
        if op in ("Identity", "Reshape") and self.shapes.get(first) == self.shapes[name]:
            return lambda name: self.map_of(first)
        if op in ("Relu", "LeakyRelu") and self.uses[first] == 1:
            slope = settings.get("alpha", 0.01) if op == "LeakyRelu" else 0.0
            return self._sum_for(first, slope) if 0 <= slope <= 1 else None
        if op in ("Conv", "ConvTranspose", "Add"):
            return self._sum_for(name, 1.0)
        if not self._is_map(first) or self.shapes[first][1] != self.shapes[name][1]:
            return None
        two_by_two = settings.get("kernel_shape") == settings.get("strides") == [2, 2]
        if op == "MaxPool" and two_by_two and _is_plain(settings):
            return partial(self._pool, first)
        if mode := self._doubling(name):
            return lambda name: self._add("double", name, [self.map_of(first)], mode=mode)
        return None

    def _sum_for(self, name: str, slope: float) -> Emit | None:
        """A convolution, perhaps added to another map."""
        if not (node := self.makers.get(name)):
            return None
        if node.op_type == "Add":
            for ours, skip in (node.input, node.input[::-1]):
                alike = self.shapes.get(ours) == self.shapes.get(skip) == self.shapes[name]
                if alike and self.uses[ours] == 1 and self._is_convolution(self.makers.get(ours)):
                    return partial(self._convolution, self.makers[ours], skip, slope)
        if self._is_convolution(node):
            return partial(self._convolution, node, None, slope)
        if self._is_convolution(node, "ConvTranspose"):
            return partial(self._transposed, node, slope)
        return None

    def _is_convolution(self, node: NodeProto | None, op: str = "Conv") -> bool:
        if not node or node.op_type != op or not set(node.input[1:]) <= set(self.constants):
            return False
        settings, kernel = _settings(node), list(self.constants[node.input[1]].dims[2:])
        if not self._is_map(node.input[0]) or settings.get("group", 1) != 1:
            return False
        if op == "ConvTranspose":
            doubled = self.shapes[node.output[0]][-1] == 2 * self.shapes[node.input[0]][-1]
            return doubled and kernel == settings.get("strides") == [2, 2] and _is_plain(settings)
        square = kernel, *(settings.get(key, [0]) for key in ("pads", "strides", "dilations"))
        explicit = settings.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        return explicit and all(len(set(each)) == 1 for each in square) and square[1][0] <= BLOCK

    def _doubling(self, name: str) -> str | None:
        if not (node := self.makers.get(name)) or node.op_type != "Resize":
            return None
        settings, first = _settings(node), node.input[0]
        if not self._is_map(first) or self.shapes[name][-1] != 2 * self.shapes[first][-1]:
            return None
        corners = settings.get("coordinate_transformation_mode", b"half_pixel")
        mode = DOUBLINGS.get((settings.get("mode", b"nearest"), corners))
        rounding = settings.get("nearest_mode", b"round_prefer_floor")
        repeats = (
            b"round_prefer_floor",
            b"floor" if corners == b"asymmetric" else b"round_prefer_ceil",
        )
        return mode if mode != "nearest" or rounding in repeats else None

    def _convolution(self, node: NodeProto, skip: str | None, slope: float, name: str) -> str:
        """The kernels read two maps at most, so a longer concatenation is summed in a chain."""
        (kernel, bias), settings = self._weights(node, outputs_at=0), _settings(node)
        geometry = {
            key: settings.get(f"{key}s", [usual])[0]
            for key, usual in (("stride", 1), ("dilation", 1), ("pad", 0))
        }
        parts, joined = [node.input[0]], self.makers.get(node.input[0])
        if joined and joined.op_type == "Concat" and _settings(joined)["axis"] % 4 == 1:
            parts = list(joined.input) if all(map(self._is_map, joined.input)) else parts
        kernels = np.split(kernel, np.cumsum([self.shapes[part][1] for part in parts[:-1]]), axis=1)

        pointwise = kernel.shape[-1] == geometry["stride"] == 1 and not geometry["pad"]
        if pointwise and not skip and len(parts) > 1 and (mode := self._doubling(parts[-1])):
            # It gives the same before the doubling as after, for a quarter of the work.
            coarse, early = self.makers[parts.pop()].input[0], f"{name}/coarse"
            self.shapes[early] = [1, len(bias), *self.shapes[coarse][2:]]
            self._convolve(early, [self.map_of(coarse)], kernels.pop(), 0 * bias)
            self.shapes[skip := f"{name}/doubled"] = self.shapes[name]
            self._add("double", skip, [early], mode=mode)

        is_stem = parts == [TILES] and geometry["dilation"] == 1
        maps = parts if is_stem else list(map(self.map_of, parts))
        skip = skip and self.map_of(skip)
        for first in range(0, len(maps), 2):
            pair, last = slice(first, first + 2), first + 2 >= len(maps)
            link = name if last else f"{name}/sum_{first}"
            self.shapes[link], ending = self.shapes[name], {"slope": slope if last else 1.0}
            taps = np.concatenate(kernels[pair], axis=1)
            skip = self._convolve(
                link, maps[pair], taps, bias * last, skip=skip, **geometry | ending
            )
        return name

    def _pool(self, source: str, name: str) -> str:
        """A convolution of the tiles that nothing else reads is pooled as it is made."""
        step = self.steps[self.map_of(source)]
        alone = step.output == source and self.uses[source] == 1 and not step.skip
        if not (alone and step.op == "convolve" and step.inputs == [TILES]):
            return self._add("pool", name, [step.output])
        del self.steps[source]
        for key in ("taps", "bias"):
            self.arrays[f"{name}/{key}"] = self.arrays.pop(f"{source}/{key}")
        self.steps[name] = replace(step, output=name, side=step.side // 2, pooled=True)
        return name

    def _transposed(self, node: NodeProto, slope: float, name: str) -> str:
        (kernel, bias), wide = self._weights(node, outputs_at=1), f"{name}/quarters"
        kernel = in_chunks(kernel, axis=1).transpose(2, 3, 1, 0).reshape(-1, len(kernel), 1, 1)
        self.shapes[wide] = [1, len(kernel), *self.shapes[node.input[0]][2:]]
        self._convolve(
            wide, [self.map_of(node.input[0])], kernel, np.tile(in_chunks(bias), 4), slope=slope
        )
        return self._add("interleave", name, [wide])

    def _convolve(
        self, name: str, maps: list[str], kernel: np.ndarray, bias: np.ndarray, **more: Any
    ) -> str:
        widths = None if maps == [TILES] else [self.steps[each].channels for each in maps]
        self.arrays[f"{name}/taps"] = packed_taps(kernel, widths)
        self.arrays[f"{name}/bias"] = in_chunks(bias).reshape(-1, CHUNK)
        return self._add("convolve", name, maps, kernel=kernel.shape[-1], **more)

    def _island(self, name: str) -> str:
        if not self._is_map(name):
            raise BackendError(f"the halide backend needs square maps in whole blocks, not {name}")
        if name == TILES:
            self.shapes[copy := f"{TILES}/blocks"] = self.shapes[TILES]
            return self._add("island", copy, [TILES])

        def is_shore(other: str) -> bool:
            return other == TILES or other in self.steps or bool(self._kernel_for(other))

        graph, shores, is_context = island_graph(self.model, self.makers, name, is_shore)
        self.arrays[f"{name}/onnx"] = np.frombuffer(graph.SerializeToString(), np.uint8)
        inputs = [shore if shore == TILES else self.map_of(shore) for shore in shores]
        self._add("island", name, inputs)
        if is_context:
            self.steps[name] = replace(self.steps[name], op="context")
        return name

    def _add(self, op: str, name: str, inputs: list[str], **more: Any) -> str:
        self.steps[name] = Step(op, name, inputs, *self.shapes[name][1:3], **more)
        return name

    def _weights(self, node: NodeProto, outputs_at: int) -> tuple[np.ndarray, np.ndarray]:
        kernel, *bias = (numpy_helper.to_array(self.constants[name]) for name in node.input[1:])
        return kernel, bias[0] if bias else np.zeros(kernel.shape[outputs_at], np.float32)

    def _is_map(self, name: str) -> bool:
        shape, tile = self.shapes.get(name, []), self.shapes[TILES][-1]
        if len(shape) != 4 or not 0 < math.prod(shape) < LARGEST_MAP:
            return False
        return shape[0] == 1 and shape[2] == shape[3] and shape[3] % BLOCK == tile % shape[3] == 0


def _settings(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _is_plain(settings: dict[str, Any]) -> bool:
    return not any(settings.get("pads", ())) and set(settings.get("dilations", [1])) == {1}
