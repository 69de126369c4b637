"""Writes an ONNX graph node by node. Precision lives in the graph, as TensorRT 11 requires."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 19
INPUT, OUTPUT = "tiles", "logits"
TO_THE_END = 2**31 - 1


@dataclass(frozen=True)
class Value:
    name: str
    half: bool = False


def part_of(tensor_name: str) -> str:
    return tensor_name.partition("/")[0]


class GraphWriter:
    """Nodes belong to named parts. Given `half_except`, all parts but those are FP16."""

    def __init__(self, half_except: Collection[str] | None = None, opset: int = OPSET) -> None:
        self.input, self._opset = Value(INPUT), opset
        self._half_except = half_except
        self._part, self._half = "", False
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._casts: dict[Value, Value] = {}

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        self._part = name
        self._half = self._half_except is not None and name not in self._half_except
        yield

    @contextmanager
    def in_fp32(self) -> Iterator[None]:
        half, self._half = self._half, False
        yield
        self._half = half

    def node(self, operator: str, *inputs: Value | np.ndarray | str, **attributes: Any) -> Value:
        """Arrays become constants in the current precision. A string names an input as it is."""
        return self._append(operator, [self._input(item) for item in inputs], attributes)

    def cast(self, value: Value) -> Value:
        if value.half == self._half:
            return value
        if value not in self._casts:
            to = TensorProto.FLOAT16 if self._half else TensorProto.FLOAT
            self._casts[value] = self._append("Cast", [value.name], {"to": to})
        return self._casts[value]

    def constant(self, array: np.ndarray) -> str:
        name = f"{self._part}/constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.node("Reshape", x, np.array(shape))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.node("Transpose", x, perm=order)

    def slice(
        self, x: Value, axis: int, start: int, stop: int = TO_THE_END, step: int = 1
    ) -> Value:
        return self.node("Slice", x, *np.array([[start], [stop], [axis], [step]]))

    def double(self, x: Value, corners: str) -> Value:
        scales = self.constant(np.array([1, 1, 2, 2], np.float32))
        mode = {"mode": "linear", "coordinate_transformation_mode": corners}
        return self.node("Resize", x, "", scales, **mode)

    def finish(self, logits: Value, tile: int, cells: int | None = None) -> onnx.ModelProto:
        """(batch, 1, tile, tile) in, and the same out unless there are `cells` along a side."""
        return self.finish_as(logits, [1, tile, tile], [1, cells or tile, cells or tile])

    def finish_as(self, logits: Value, *shapes: Sequence[int | str]) -> onnx.ModelProto:
        """Input and output are FP32 in every precision, and have a batch before their shapes."""
        with self.in_fp32():
            self.cast(logits)
        self._nodes[-1].output[0] = OUTPUT
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])]
            for name, shape in zip((INPUT, OUTPUT), shapes, strict=True)
        )
        graph = helper.make_graph(self._nodes, "network", next(ends), next(ends), self._constants)
        opsets = [helper.make_opsetid("", self._opset)]
        # The onnx package's own IR version can be too new for a runtime.
        oldest = helper.find_min_ir_version_for(opsets)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=oldest, producer_name="shipdet-engine"
        )

    def _input(self, item: Value | np.ndarray | str) -> str:
        if isinstance(item, Value):
            return self.cast(item).name
        if isinstance(item, str):
            return item
        if item.dtype.kind != "f":
            return self.constant(item.astype(np.int64))
        # A weight too large for FP16 becomes infinite; the range check then keeps its part in FP32.
        with np.errstate(over="ignore"):
            return self.constant(item.astype(np.float16 if self._half else np.float32))

    def _append(self, operator: str, inputs: list[str], attributes: dict[str, Any]) -> Value:
        # Counted so, a tensor keeps its name in every precision, and in a graph for windows.
        self._counts[self._part, operator] += 1
        name = f"{self._part}/{operator}_{self._counts[self._part, operator]}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Value(name, self._half)
