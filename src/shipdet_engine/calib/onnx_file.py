"""Reads a user's own ONNX network, and runs that very graph as the reference."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import openvino
from onnx import TensorProto
from scipy import special

from shipdet_engine.engine.backends.openvino import settings
from shipdet_engine.errors import ModelError
from shipdet_engine.export.graph import OPSET
from shipdet_engine.export.imported import LEAST_PROBABILITY, Ends
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.export.simplify import simplified

FREE_TILE, TILES = 512, range(32, 2049)
ONLY_REARRANGE = ("Identity", "Reshape", "Resize", "Slice", "Squeeze", "Transpose", "Unsqueeze")


class OnnxFile:
    def __init__(self, path: Path, options: OnnxOptions) -> None:
        self._options = options
        try:
            self._original = _read(path)
            self._choose_output()
            self._fix_input()
            self._ends_in = options.ends_in
            if options.ends_in in (None, "probabilities"):
                self._ends_in = _drop_last_sigmoid(self._original.graph) or options.ends_in
            self.model = simplified(self._original)
            self.ends = self._ends()
            self._request = self._compiled.create_infer_request()
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}") from None
        except ValueError as fault:
            raise ModelError(f"{path}: {fault}") from None
        except Exception as error:  # each library fails in its own way
            raise ModelError(f"{path}: cannot be run on one tile: {str(error)[:300]}") from None
        self._path = path

    def logits(self, grey: np.ndarray) -> np.ndarray:
        ends = self.ends
        image = ((grey[..., None] - ends.mean) / ends.deviation).astype(np.float32)
        output = self._request.infer(
            [(image if ends.input_channels_last else image.transpose(2, 0, 1))[None]]
        )[0]
        output = np.moveaxis(output, -1, 1) if ends.output_channels_last else output
        channels = output.reshape(-1, *grey.shape).astype(np.float64)
        own, others = channels[ends.channel], np.delete(channels, ends.channel, axis=0)
        if ends.ends_in == "probabilities":
            if own.min() < -1e-3 or own.max() > 1.001:
                span = f"{own.min():.3g} to {own.max():.3g}"
                raise ModelError(f"{self._path}: gives {span}, not probabilities; see --ends-in")
            own = special.logit(own.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        elif ends.ends_in == "class-scores":
            own = own - special.logsumexp(others, axis=0)
        return own.astype(np.float32)

    @cached_property
    def _compiled(self) -> Any:
        core = openvino.Core()
        return core.compile_model(
            core.read_model(self._original.SerializeToString()), "CPU", settings(1)
        )

    def _choose_output(self) -> None:
        outputs, wanted = self._original.graph.output, self._options.output_name
        names = [each.name for each in outputs]
        if wanted not in names and (wanted or len(names) != 1):
            raise ValueError(f"its outputs are {', '.join(names)}; give one as --output-name")
        chosen = onnx.ValueInfoProto()
        chosen.CopyFrom(outputs[names.index(wanted) if wanted else 0])
        chosen.type.tensor_type.ClearField("shape")
        del outputs[:]
        outputs.append(chosen)

    def _fix_input(self) -> None:
        graph, tile = self._original.graph, self._options.tile
        constants = {each.name for each in graph.initializer}
        for stale in [each for each in graph.input if each.name in constants]:
            graph.input.remove(stale)
        if len(graph.input) != 1:
            raise ValueError(f"has {len(graph.input)} inputs, and must have just the image")
        for end in (*graph.input, *graph.output):
            if end.type.tensor_type.elem_type != TensorProto.FLOAT:
                raise ValueError(f"{end.name} is not float32; export it so, with no argmax or cast")
        dims = graph.input[0].type.tensor_type.shape.dim
        sizes = [max(0, each.dim_value) for each in dims]
        if len(sizes) == 4 and sizes[1] == 0 and sizes[3] not in (1, 3):
            if not self._options.mean:
                raise ValueError(
                    "its channels are not fixed; give a --mean for each, and --deviation"
                )
            sizes[1] = dims[1].dim_value = len(self._options.mean)
        if len(sizes) != 4 or not {sizes[1], sizes[3]} & {1, 3}:
            raise ValueError(f"its input {sizes} is not a batch of images of 1 or 3 channels")
        self._last = sizes[1] not in (1, 3)
        axes = (1, 2) if self._last else (2, 3)
        sides = {sizes[axis] for axis in axes} - {0}
        if len(sides | ({tile} if tile else set())) > 1:
            need = f"--tile {tile}" if tile else "square"
            raise ValueError(f"its input is {sizes[axes[1]]} x {sizes[axes[0]]}, not {need}")
        self._tile = max(sides, default=tile or FREE_TILE)
        if self._tile not in TILES:
            raise ValueError(f"a tile of {self._tile} is not {TILES[0]} to {TILES[-1]} pixels")
        dims[0].dim_value, self._channels = 1, sizes[3 if self._last else 1]
        for axis in axes:
            dims[axis].dim_value = self._tile
        del graph.value_info[:]

    def _ends(self) -> Ends:
        options, tile = self._options, self._tile
        if options.mean is None or options.deviation is None:
            raise ValueError(
                "does not say how grey levels are normalised; give --mean and --deviation, as in"
                " --mean 0 --deviation 255 for grey / 255"
            )
        mean, deviation = (self._per_channel(each) for each in (options.mean, options.deviation))
        if min(deviation) < 1:
            raise ValueError("--mean and --deviation are in grey levels, 0 to 255; multiply by 255")

        shape = list(self._compiled.output().partial_shape.get_max_shape())
        last = len(shape) == 4 and shape[2:] != [tile, tile]
        if (shape[1:3] if last else shape[-2:]) != [tile, tile] or len(shape) > 4:
            raise ValueError(f"its output {shape} is not a mask of its input, {tile} x {tile}")
        count = math.prod(shape) // tile**2
        channel = 0 if options.channel is None and count == 1 else options.channel
        if channel is None or not 0 <= channel < count:
            raise ValueError(f"give the ships' output channel, 0 to {count - 1}, as --channel")
        ends_in = self._ends_in or _what_it_ends_in(self.model, count)
        if ends_in == "class-scores" and count == 1:
            raise ValueError("one output channel cannot be class-scores; see --ends-in")
        return Ends(tile, mean, deviation, self._last, count, last, channel, ends_in)

    def _per_channel(self, values: Sequence[float]) -> tuple[float, ...]:
        if len(values) not in (1, self._channels) or not np.isfinite(values).all():
            raise ValueError(f"--mean and --deviation take one number, or {self._channels}")
        return tuple(np.resize(np.array(values, float), self._channels).tolist())


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"not an ONNX file, or damaged: {error}") from None
    if not model.graph.node:
        raise ValueError("not an ONNX file, or damaged: it has no operators")
    opset = max(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0
    )
    if opset > onnx.defs.onnx_opset_version():
        raise ValueError(f"its opset {opset} is too new; export it with opset {OPSET}")
    return model


def _drop_last_sigmoid(graph: onnx.GraphProto) -> str | None:
    """Near 1, even FP32 keeps few digits of a logit. Returns what the graph then ends in."""
    makers = {name: node for node in graph.node for name in node.output}
    node = makers[graph.output[0].name]
    while node.op_type in ONLY_REARRANGE and node.op_type != "Resize" and node.input[0] in makers:
        node = makers[node.input[0]]
    if node.op_type != "Sigmoid":
        return None
    node.op_type = "Identity"
    return "logits"


def _what_it_ends_in(model: onnx.ModelProto, channels: int) -> str:
    makers = {node.output[0]: node for node in model.graph.node}
    node = makers[model.graph.output[0].name]
    while node.op_type in ONLY_REARRANGE and node.input[0] in makers:
        node = makers[node.input[0]]
    if node.op_type in ("Sigmoid", "Softmax"):
        return "probabilities"
    if channels == 1 and node.op_type in ("Conv", "ConvTranspose"):
        return "logits"
    kinds = "logits or probabilities" + ", or class-scores if it needs a softmax" * (channels > 1)
    raise ValueError(f"its last operator is {node.op_type}; give --ends-in {kinds}")
