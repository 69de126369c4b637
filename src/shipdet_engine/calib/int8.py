"""Finds the INT8 graph, in one runtime's form, that passes the gate and is fastest."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from shipdet_engine.calib.samples import Sample, compare, load_graph, runner
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.loaded_graph import seconds_per_tile
from shipdet_engine.engine.loader import WORTHWHILE_GAIN
from shipdet_engine.errors import CalibrationError
from shipdet_engine.export.graph import part_of
from shipdet_engine.export.quantise import Form, Range, quantisable, quantise, shifted
from shipdet_engine.metrics.agreement import Agreement

NEAR_THRESHOLD = 3  # logits; a change farther below it flips no pixel
OFFSET_TILES = 3
RANGE_SHARES = (1, 0.8, 0.6)
MOST_OFFSET = 0.5  # more is not drift but clipping, which an offset must not hide from the gate


@dataclass(frozen=True)
class Fit:
    model: onnx.ModelProto
    sensitive: list[str]  # parts left in floating point to pass the gate
    slower: list[str]  # and those left because INT8 was slower
    agreement: Agreement
    offset: float


@dataclass(frozen=True)
class Int8Search:
    """Without its `backend`, the form is emulated, and nothing is timed."""

    base: onnx.ModelProto
    form: Form
    backend: Backend | None
    ranges: dict[str, Range]
    threshold: float
    calibrated: list[Sample]
    keep: tuple[str, ...] = ()  # parts known to be sensitive

    def tightened(self) -> "Int8Search":
        """A tensor's extremes are so rare that clipping them may cost less than coarser steps."""
        searches = (
            replace(
                self, ranges={name: (share * a, share * b) for name, (a, b) in self.ranges.items()}
            )
            for share in RANGE_SHARES
        )
        return min(searches, key=lambda each: each._damage(self.keep, OFFSET_TILES))

    def fit(self, held_out: list[Sample], ranker: "Int8Search | None" = None) -> Fit:
        """`ranker` is a search over the same parts whose backend is quicker, or has already run."""
        slower = self._slower_in_int8() if self.backend else []
        for sensitive in self._ever_more(ranker or self, slower):
            sensitive = list(dict.fromkeys([*self.keep, *sensitive]))
            model = self.graph([*sensitive, *slower])
            model = shifted(model, offset := self._offset(model))
            _, agreement = compare(runner(self.backend, model), held_out, self.threshold)
            if agreement.verdict == "passed":
                return Fit(model, sensitive, slower, agreement, offset)
        raise CalibrationError(
            f"the {self.form.name} form fails the gate with even one part in INT8 ({agreement});"
            " use --precision fp16"
        )

    def graph(self, float_parts: Collection[str]) -> onnx.ModelProto:
        return quantise(self.base, self.ranges, self.form, float_parts)

    @cached_property
    def stages(self) -> list[list[str]]:
        """The parts that can be INT8, grouped by the size of the map that each reads first."""
        inferred = onnx.shape_inference.infer_shapes(self.base).graph.value_info
        shapes = {each.name: each.type.tensor_type.shape.dim for each in inferred}
        sides: dict[str, int] = {}
        for layer in quantisable(self.base):
            shape = shapes.get(layer.input[0])
            sides.setdefault(part_of(layer.name), shape[-1].dim_value if shape else 0)
        stages = defaultdict(list)
        for part, side in sides.items():
            stages[side].append(part)
        return list(stages.values())

    @cached_property
    def most_sensitive_first(self) -> list[str]:
        """By how far each part alone, in INT8, moves the logits that could cross the threshold."""
        parts = [part for stage in self.stages for part in stage]
        return sorted(parts, key=lambda part: -self._damage(set(parts) - {part}, tiles=1))

    def _damage(self, float_parts: Collection[str], tiles: int) -> float:
        run, floor = runner(self.backend, self.graph(float_parts)), self.threshold - NEAR_THRESHOLD
        return sum(
            float(np.square(run(sample.tile).clip(floor) - sample.reference.clip(floor)).sum())
            for sample in self.calibrated[:tiles]
        )

    def _offset(self, model: onnx.ModelProto) -> float:
        """Rounding loses LeakyReLU's small negative values, which moves all logits one way."""
        run = runner(self.backend, model)
        errors = [
            (sample.reference - run(sample.tile))[
                np.abs(sample.reference - self.threshold) < NEAR_THRESHOLD
            ]
            for sample in self.calibrated[:OFFSET_TILES]
        ]
        near = np.concatenate(errors)
        return round(float(near.mean().clip(-MOST_OFFSET, MOST_OFFSET)), 4) if len(near) else 0.0

    def _ever_more(self, ranker: "Int8Search", slower: list[str]) -> Iterator[list[str]]:
        yield []
        ranked, count = [part for part in ranker.most_sensitive_first if part not in slower], 0
        while count < len(ranked) - 1:
            count = min(max(1, 2 * count), len(ranked) - 1)
            yield ranked[:count]

    def _slower_in_int8(self) -> list[str]:
        """Narrow stages are padded to the width of the INT8 units, and can lose by it."""

        def seconds(float_parts: list[str]) -> float:
            assert self.backend
            return seconds_per_tile(load_graph(self.backend, self.graph(float_parts)))

        slower: list[str] = []
        best = seconds(slower)
        for stage in self.stages:
            if (trial := seconds(slower + stage)) * WORTHWHILE_GAIN < best:
                # One slow timing of the other side must not cost a stage for good.
                best = min(best, seconds(slower))
                if trial * WORTHWHILE_GAIN < best:
                    slower, best = slower + stage, trial
        return slower
