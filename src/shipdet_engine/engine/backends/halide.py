"""Our own block kernels, on x86-64. OpenVINO runs only the parts that they lack."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shipdet_engine.engine.backends.interface import Lane, StalePlanError
from shipdet_engine.engine.blocks.program import PROGRAM_VERSION, Program
from shipdet_engine.engine.blocks.runner import Runner
from shipdet_engine.kernels.blocks import INSTRUCTION_SET
from shipdet_engine.kernels.device import Device, Host, core_count

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class BlockLane(Lane):
    runner: Runner = field(kw_only=True)


class Halide:
    name = "halide"

    def __init__(self) -> None:
        self.device: Device = Host()
        self.identity = (
            f"Halide blocks {PROGRAM_VERSION} in {INSTRUCTION_SET}, {core_count()} cores"
        )

    def compile(self, graph: "ModelProto", lanes: int) -> bytearray:
        from shipdet_engine.engine.blocks.lowering import lower

        return lower(graph).to_bytes()

    def load(self, plan: bytearray, lanes: int) -> list[Lane]:
        try:
            runner = Runner(Program.from_bytes(plan), lanes)
        except (ValueError, TypeError) as error:
            raise StalePlanError(f"the halide backend cannot load the plan: {error}") from None
        sides = runner.program.tile, runner.program.steps[-1].side
        buffers = ([np.zeros((1, 1, n, n), np.float32) for n in sides] for _ in range(lanes))
        return [BlockLane(each[0], partial(_run, runner, *each), runner=runner) for each in buffers]


def _run(runner: Runner, tiles: np.ndarray, logits: np.ndarray) -> np.ndarray:
    runner.run(tiles, logits)
    return logits
