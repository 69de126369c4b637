"""Checks exported graphs against the PyTorch reference, and decides what may be FP16."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from shipdet_engine.calib.agreement import Agreement
from shipdet_engine.engine.answer import TOLERANCES, relative_error
from shipdet_engine.engine.backends.torch_graph import TorchGraph
from shipdet_engine.errors import ModelError
from shipdet_engine.export.graph import part_of

EXACT = 1e-4
# Margins, so that other scenes stay in FP16's range, and other GPUs within the answer's limit.
LARGEST_IN_HALF = float(np.finfo(np.float16).max) / 8
HALF_ERROR = TOLERANCES["fp16"] / 2.5

Exporter = Callable[[Collection[str]], onnx.ModelProto]  # takes the parts to keep in FP32


@dataclass(frozen=True)
class Sample:
    tile: torch.Tensor  # normalised, (1, 1, side, side)
    reference: np.ndarray
    counted: np.ndarray  # the pixels whose ships count: not nodata, nor a reflection


@dataclass(frozen=True)
class Verdict:
    error: float
    agreement: Agreement
    fp32_parts: list[str]


def compare(graph: TorchGraph, samples: list[Sample], threshold: float) -> tuple[float, Agreement]:
    error, agreement = 0.0, Agreement()
    for sample in samples:
        logits = graph(sample.tile)[0, 0].numpy()
        error = max(error, relative_error(logits, sample.reference))
        pair = (np.where(sample.counted, each, -np.inf) for each in (logits, sample.reference))
        agreement += Agreement.between(next(pair), next(pair), threshold)
    return error, agreement


def check_fp32(
    model: onnx.ModelProto, samples: list[Sample], threshold: float, name: str
) -> tuple[Verdict, dict[str, float]]:
    """Also returns the largest magnitude that each part of the graph reads or writes."""
    peaks: dict[str, float] = defaultdict(float)
    for constant in model.graph.initializer:
        if constant.data_type == onnx.TensorProto.FLOAT:
            peaks[constant.name] = float(np.abs(numpy_helper.to_array(constant)).max())

    def observe(tensor_name: str, tensor: torch.Tensor) -> None:
        peaks[tensor_name] = max(peaks[tensor_name], float(tensor.max()), -float(tensor.min()))

    error, agreement = compare(TorchGraph(model, observe=observe), samples, threshold)
    if error > EXACT:
        raise ModelError(
            f"{name}: its graph differs from the reference by {error:.2g}, past {EXACT}"
        )
    by_part: dict[str, float] = defaultdict(float)
    for node in model.graph.node:
        part = part_of(node.name)
        by_part[part] = max(by_part[part], *(peaks[each] for each in (*node.input, *node.output)))
    return Verdict(error, agreement, []), by_part


def fit_fp16(
    export: Exporter,
    peaks: dict[str, float],
    delicate: tuple[str, ...],
    samples: list[Sample],
    threshold: float,
    name: str,
) -> Verdict:
    """Parts near overflow stay in FP32; if the graph still disagrees, so do the `delicate` ones."""
    too_large = {part for part, peak in peaks.items() if peak > LARGEST_IN_HALF}
    for parts in dict.fromkeys(map(frozenset, (too_large, too_large | set(delicate)))):
        error, agreement = compare(TorchGraph(export(parts)), samples, threshold)
        if error <= HALF_ERROR and agreement.verdict != "failed":
            return Verdict(error, agreement, sorted(parts))
    kept = f"{agreement.kept} of {agreement.reference_confident} confident ships"
    raise ModelError(
        f"{name}: in FP16 it keeps {kept}, with IoU {agreement.iou:.2f} and error {error:.2g};"
        " build it with --precision fp32"
    )
