"""The reference, and the rewritten graph on each runtime, against the authors' recorded logits."""

import functools

import numpy as np
import parity
import pytest
import torch

from shipdet_engine.bench.floors import network_cost
from shipdet_engine.engine.backends import has_block_kernels, open_backend
from shipdet_engine.engine.backends.torch_graph import TorchGraph
from shipdet_engine.engine.loaded_graph import LoadedGraph, with_batch
from shipdet_engine.export.mtunet import export_mtunet
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.models.checkpoint import as_arrays, load_network
from shipdet_engine.models.mtunet import Layout, MTUNet

CASES = [parity.PAPER, parity.SMALL]
WITH_BLOCKS = pytest.mark.skipif(not has_block_kernels(), reason="built without Halide")


@functools.cache
def graph_of(case):
    return export_mtunet(parity.weights(case)).SerializeToString()


@pytest.mark.parametrize("case", CASES)
def test_the_reference(case, tmp_path):
    network = load_network(parity.save_checkpoint(tmp_path / "a.pth.tar", parity.weights(case)))
    with torch.no_grad():
        logits = network.logits(torch.from_numpy(parity.grey()).float()[None, None])
    assert parity.error(case, logits.numpy()) < 1e-4


@pytest.mark.parametrize(
    ("case", "backend", "batch"),
    [
        (parity.PAPER, "openvino", 1),
        (parity.SMALL, "openvino", 2),
        (parity.SMALL, "torch", 2),
        pytest.param(parity.PAPER, "halide", 1, marks=WITH_BLOCKS),
    ],
)
def test_the_graph(case, backend, batch):
    runtime = open_backend(backend)
    plan = runtime.compile(with_batch(graph_of(case), batch), 1)
    network = LoadedGraph(runtime.device, runtime.load(plan, 1))
    assert [parity.error(case, each) < 1e-4 for each in network.logits(parity.tile())] == [
        True
    ] * batch


@WITH_BLOCKS
def test_marked_cells_in_the_true_context_equal_the_whole_tile():
    """These weights lean on their ViTs, so the means would not do."""
    from shipdet_engine.engine.blocks.lowering import lower
    from shipdet_engine.engine.blocks.network import layer_means
    from shipdet_engine.engine.blocks.runner import Runner

    runner = Runner(lower(with_batch(graph_of(parity.SMALL), 1)), lanes=1)
    tile, cells = parity.tile(), np.zeros((1, 64, 64), bool)
    cells[0, 0, 63] = cells[0, 20, 31:34] = True
    whole, true, mean = (np.empty_like(tile) for _ in range(3))
    dense_work = runner.run(tile, whole)
    assert parity.error(parity.SMALL, whole) < 1e-4
    runner.fills = layer_means(runner, tile[0, 0])
    work = runner.run(tile, true, cells, runner.program.reaches([], []))
    runner.run(tile, mean, cells, runner.program.reaches([], [], true_context=False))
    where = cells.repeat(16, 1).repeat(16, 2)[:, None]
    errors = [relative_error(each[where], whole[where]) for each in (true, mean)]
    assert errors[0] < 1e-4 < 1e-2 < errors[1] and work < 0.7 * dense_work


def test_the_papers_graph_costs_what_is_published():
    flops, _ = network_cost(with_batch(graph_of(parity.PAPER), 1))
    assert flops / 1e9 == pytest.approx(213, abs=1.5)


@pytest.mark.parametrize(
    "layout", [Layout((4, 4, 4, 4, 4), (3, 4, 6, 3)), Layout((3, 5, 6, 6, 7), (1, 2, 1, 1))]
)
def test_other_widths_and_depths_load_and_export(layout, tmp_path):
    """Where widths are equal a block has no shortcut, even on the three input channels."""
    torch.manual_seed(0)
    network = load_network(parity.save_checkpoint(tmp_path / "a.tar", as_arrays(MTUNet(layout))))
    assert network.layout == layout
    tile = torch.from_numpy(parity.tile())
    with torch.no_grad():
        expected = network(tile.expand(-1, 3, -1, -1))
    np.testing.assert_allclose(
        TorchGraph(export_mtunet(as_arrays(network)))(tile), expected, atol=1e-4
    )


def test_the_torch_backend_compiles_as_one_graph_with_fused_attention():
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return lambda *inputs: [inputs[0]] * len(graph.graph.output_node().args[0])

    half = TorchGraph(export_mtunet(parity.weights(parity.SMALL), ()), "meta")
    torch.compile(half, backend=keep, fullgraph=True)(torch.empty(2, 1, 1024, 1024, device="meta"))
    [graph] = graphs
    attentions = [node for node in graph.graph.nodes if "scaled_dot_product" in node.name]
    inputs = [each.meta["example_value"] for node in attentions for each in node.args]
    assert len(attentions) == 4
    # The fused kernels take nothing else.
    assert {(each.dtype, each.stride(-1)) for each in inputs} == {(torch.float16, 1)}
