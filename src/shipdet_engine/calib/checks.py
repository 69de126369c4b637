"""Checks floating-point graphs against the PyTorch reference, and decides what may be FP16."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import onnx

from shipdet_engine.calib.samples import Sample, compare, emulated
from shipdet_engine.errors import ModelError
from shipdet_engine.export.graph import part_of
from shipdet_engine.export.quantise import Range
from shipdet_engine.format.known_answer import TOLERANCES
from shipdet_engine.metrics.agreement import Agreement

EXACT = 1e-4
# Margins, so that other scenes stay in FP16's range, and other GPUs within the answer's limit.
LARGEST_IN_HALF = float(np.finfo(np.float16).max) / 8
HALF_ERROR = TOLERANCES["fp16"] / 2.5

HalfExport = Callable[[Collection[str]], onnx.ModelProto]  # takes the parts to keep in FP32


@dataclass(frozen=True)
class Verdict:
    error: float
    agreement: Agreement
    fp32_parts: list[str]


def check_fp32(
    model: onnx.ModelProto, samples: list[Sample], threshold: float, name: str
) -> tuple[Verdict, dict[str, float]]:
    """Also returns the largest magnitude that each part of the graph reads or writes."""
    ranges: dict[str, Range] = {}
    error, agreement = compare(emulated(model, ranges), samples, threshold)
    if error > EXACT:
        raise ModelError(
            f"{name}: its graph differs from the reference by {error:.2g}, past {EXACT}"
        )
    peaks: dict[str, float] = defaultdict(float)
    for node in model.graph.node:
        ends = [abs(end) for each in (*node.input, *node.output) for end in ranges.get(each, ())]
        peaks[part_of(node.name)] = max([peaks[part_of(node.name)], *ends])
    return Verdict(error, agreement, []), peaks


def fit_fp16(
    export: HalfExport,
    peaks: dict[str, float],
    delicate: tuple[str, ...],
    samples: list[Sample],
    threshold: float,
    name: str,
) -> Verdict:
    """Parts near overflow stay in FP32; if the graph still disagrees, so do the `delicate` ones."""
    too_large = {part for part, peak in peaks.items() if peak > LARGEST_IN_HALF}
    for parts in dict.fromkeys(map(frozenset, (too_large, too_large | set(delicate)))):
        # Observed, the attention is not fused, and rounds its scores as the file says it may.
        error, agreement = compare(emulated(export(parts), ranges={}), samples, threshold)
        if error <= HALF_ERROR and agreement.verdict != "failed":
            return Verdict(error, agreement, sorted(parts))
    raise ModelError(
        f"{name}: in FP16 it is off by {error:.2g} ({agreement}); build it with --precision fp32"
    )
