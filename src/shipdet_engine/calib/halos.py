"""Finds the narrowest halos under which the block kernels pass the gate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from shipdet_engine.calib.samples import Sample
from shipdet_engine.calib.screen import judge
from shipdet_engine.engine.blocks.network import Blocks
from shipdet_engine.engine.loaded_graph import LoadedGraph
from shipdet_engine.engine.screen.screener import Screener
from shipdet_engine.errors import CalibrationError
from shipdet_engine.format.screen import BlockTuning, ScreenTuning
from shipdet_engine.metrics.agreement import Agreement

# Of the encoder and the decoder, by level, cheapest first.
HALOS = (
    ([16, 16, 16, 16, 16], [4, 4, 8, 16]),
    ([24, 24, 32, 32, 16], [4, 4, 8, 16]),
    ([32, 32, 32, 32, 16], [4, 4, 8, 16]),
    ([32, 32, 32, 32, 32], [4, 4, 8, 16]),
    ([48, 48, 48, 48, 32], [4, 4, 8, 16]),
    ([48, 48, 48, 48, 48], [4, 8, 16, 32]),
    ([64, 64, 64, 64, 64], [4, 8, 16, 48]),
)
# Other scenes agree less well than the held-out ones. These leave room above 0.95 and the gate's.
USUAL_IOU, FAST_IOU = 0.98, 0.945


def fit_halos(
    scout: LoadedGraph,
    graph: LoadedGraph,
    held_out: Sequence[Sample],
    threshold: float,
    cutoff: float,
    least_iou: float,
    gate_of: Callable[[Agreement, float], dict[str, Any]],
) -> BlockTuning:
    """`graph` is on the halide backend, with its layer means."""
    for tuning in _ladder(cutoff):
        screener = Screener(scout, Blocks(graph, tuning), ScreenTuning(cutoff))
        agreement, share = judge(screener, held_out, threshold)
        if agreement.verdict == "passed" and (agreement.iou >= least_iou or not tuning.encoder):
            return replace(tuning, gate=gate_of(agreement, share))
    raise CalibrationError(f"the screen fails the gate even with exact cells ({agreement})")


def _ladder(cutoff: float) -> Iterator[BlockTuning]:
    """Any halo is cheaper than the true context, which needs most of the encoder everywhere."""
    for true_context, halos in ((False, HALOS), (True, HALOS[2:])):
        yield from (BlockTuning(cutoff, *each, true_context, rounded=True) for each in halos)
    yield BlockTuning(cutoff)
