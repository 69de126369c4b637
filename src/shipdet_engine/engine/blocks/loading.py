"""Whether an engine gains by the block kernels, and its graph and screen on them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.blocks.network import Blocks, layer_means, runner_of
from shipdet_engine.engine.blocks.program import PROGRAM_VERSION, Program
from shipdet_engine.engine.blocks.runner import Runner
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.engine.loader import GraphLoader
from shipdet_engine.engine.plans import Plan, PlanSlot
from shipdet_engine.engine.screen.loading import load_scout
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.errors import BackendError
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.known_answer import KnownAnswer
from shipdet_engine.format.manifest import Graph
from shipdet_engine.format.screen import BlockTuning, ScreenTuning
from shipdet_engine.kernels.blocks import BLOCK, CHUNK, chunks_for
from shipdet_engine.kernels.cells import CELL

if TYPE_CHECKING:
    from onnx import ModelProto

# In multiplications of a library's direct convolution, as measured on AVX2: one of ours, and
# writing a value to a map or handing it to or from an island.
MULTIPLYING, WRITING, HANDING_OVER = 1.2, 30, 200
WORTHWHILE = 0.85


def gains_by_blocks(engine: Engine, graph: Graph) -> bool:
    screened = bool(engine.manifest.screen)

    def judged() -> bytes:
        return bytes([gains(with_batch(engine.read(graph), 1), screened)])

    return bool(_cached(graph, f"gains {screened}", judged)[0])


def gains(model: "ModelProto", screened: bool) -> bool:
    """False for a network with few 3 x 3 convolutions, narrow ones, or many islands among them."""
    from shipdet_engine.engine.blocks.lowering import lower

    try:
        program = lower(model)
    except BackendError:
        return False
    scout_fits = not screened or program.tile % (BLOCK * CELL) == 0
    return scout_fits and cost_share(program) < WORTHWHILE


def cost_share(program: Program) -> float:
    """An estimate of its time outside the islands, as a share of a library's for those layers."""
    steps, ours, theirs = {step.output: step for step in program.steps}, 0.0, 1.0
    for step in program.steps:
        pixels, inputs = step.side**2, [steps[name] for name in step.inputs if name in steps]
        ours += WRITING * pixels * CHUNK * chunks_for(step.channels)
        if step.op == "convolve":
            ours += MULTIPLYING * program.convolution(step).multiplications * pixels / BLOCK**2
            widths = sum(each.channels for each in inputs) or 1
            theirs += pixels * step.kernel**2 * widths * step.channels
        elif step.op in ("island", "context"):
            ours += HANDING_OVER * sum(each.channels * each.side**2 for each in (step, *inputs))
    return ours / theirs


def load_blocks(
    engine: Engine, backend: Backend, graph: Graph, lanes: int, screened: bool, fast: bool
) -> tuple[Blocks, Screener | None]:
    loaded, screen = GraphLoader(engine, backend, graph).load(lanes, 1), engine.manifest.screen
    if not (screened and screen):
        return Blocks(loaded), None
    tuning = screen.blocks.get("fast" if fast else "usual")
    tuning = tuning or BlockTuning.like(screen.rules[graph.file])
    _set_fills(engine, graph, runner_of(loaded))
    blocks, rules = Blocks(loaded, tuning), ScreenTuning(tuning.cutoff, gate=tuning.gate)
    return blocks, Screener(load_scout(engine, backend, lanes), blocks, rules)


def _set_fills(engine: Engine, graph: Graph, runner: Runner) -> None:
    """Blocks far from any computed one read as their layer's mean on the recorded tile."""

    def measured() -> bytes:
        grey = KnownAnswer.from_bytes(engine.read(engine.manifest.answer)).grey
        means = layer_means(runner, engine.manifest.input.apply(grey))
        return np.concatenate(list(means.values())).tobytes()

    means = np.frombuffer(_cached(graph, engine.manifest.answer.sha256, measured), np.float32)
    steps = runner.program.steps
    ends = np.cumsum([CHUNK * chunks_for(step.channels) for step in steps])
    runner.fills = dict(zip((step.output for step in steps), np.split(means, ends), strict=False))


def _cached(graph: Graph, name: str, make: Callable[[], bytes]) -> bytearray:
    slot = PlanSlot(graph.sha256, PROGRAM_VERSION, name)
    if not (plan := slot.read()):
        slot.write(plan := Plan(bytearray(make()), batch=1, lanes=1))
    return plan.data
