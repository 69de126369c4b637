"""Writes an ONNX graph node by node. Precision lives in the graph, as TensorRT 11 requires."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 19
IR_VERSION = 9  # that opset's own; the onnx package's default can be too new for a runtime
INPUT, OUTPUT = "tiles", "logits"


@dataclass(frozen=True)
class Value:
    name: str
    half: bool = False


def part_of(tensor_name: str) -> str:
    return tensor_name.partition("/")[0]


class GraphWriter:
    """Nodes belong to named parts. Given `half_except`, all parts but those are FP16."""

    def __init__(self, half_except: Collection[str] | None = None) -> None:
        self.input = Value(INPUT)
        self._half_except = half_except
        self._part, self._half = "", False
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._counts: Counter[str] = Counter()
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

    def finish(self, logits: Value, tile: int) -> onnx.ModelProto:
        """Input and output are FP32 (batch, 1, tile, tile) in every precision."""
        with self.in_fp32():
            self.cast(logits)
        self._nodes[-1].output[0] = OUTPUT
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1, tile, tile])]
            for name in (INPUT, OUTPUT)
        )
        graph = helper.make_graph(self._nodes, "network", next(ends), next(ends), self._constants)
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="shipdet-engine",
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
        # Counting by operator leaves a tensor's name the same however many casts there are.
        self._counts[operator] += 1
        name = f"{self._part}/{operator}_{self._counts[operator]}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return Value(name, self._half)
