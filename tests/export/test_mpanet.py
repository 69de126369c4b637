import numpy as np
import parity
import pytest
import torch

from shipdet_engine import Detector, ShipdetError, build
from shipdet_engine.calib.samples import emulated, runner
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.backends.torch_graph import TorchGraph, unmapped_operators
from shipdet_engine.export.mpanet import export_mpanet
from shipdet_engine.export.quantise import CPU, quantise
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.models.checkpoint import as_arrays, load_network
from shipdet_engine.models.mpanet import Layout, MPANet

WEIGHTS = parity.weights(parity.MPANET)


def save(path, weights):
    torch.save({"net": {key: torch.from_numpy(array) for key, array in weights.items()}}, path)
    return path


def weights_of(layout):
    shapes = {key: tuple(each.shape) for key, each in MPANet(layout).state_dict().items()}
    return {key: parity.value(key, shape) for key, shape in shapes.items()}


def test_the_authors_checkpoint_meets_parity_as_reference_and_as_engine(tmp_path):
    checkpoint, grey = save(tmp_path / "mpanet.pth", WEIGHTS), parity.grey(256)
    with torch.no_grad():
        logits = load_network(checkpoint).logits(torch.from_numpy(grey).float()[None, None])
    assert parity.error(parity.MPANET, logits.numpy()) < 1e-4
    engine = build(checkpoint, tmp_path / "engine", precision="fp32")
    assert (
        parity.error(parity.MPANET, Detector(engine.folder).detect(grey, logits=True).logits) < 1e-4
    )


def test_it_has_the_published_size():
    assert sum(each.numel() for each in MPANet(Layout()).parameters()) / 1e6 == pytest.approx(
        2.27, abs=0.01
    )


@pytest.mark.parametrize("layout", [Layout(32, 1, 3), Layout(96, 2), Layout(64, 3, 3)])
@torch.no_grad()
def test_every_form_loads_and_its_graph_and_batched_patches_agree(layout, tmp_path):
    network = load_network(save(tmp_path / "a.pth", weights_of(layout)))
    assert network.layout == layout
    grey = 255 * torch.rand(2, 1, layout.tile, layout.tile, generator=torch.manual_seed(0))
    graph, expected = export_mpanet(as_arrays(network)), network.logits(grey).numpy()
    assert not unmapped_operators(graph)
    assert relative_error(TorchGraph(graph)(grey / 255).numpy(), expected) < 1e-4
    assert relative_error(network.crop_logits(grey).numpy(), expected) < 1e-4


def test_fp16_and_int8_stay_near_fp32():
    weights, tile, ranges = weights_of(Layout(64)), parity.grey(64) / np.float32(255), {}
    expected = emulated(export_mpanet(weights), ranges)(tile)
    assert relative_error(emulated(export_mpanet(weights, ()))(tile), expected) < 0.02
    in_int8 = quantise(export_mpanet(weights), ranges, CPU)
    assert relative_error(runner(open_backend("openvino"), in_int8)(tile), expected) < 0.2


def test_a_table_that_fits_no_tile_is_named(tmp_path):
    wrong = WEIGHTS | {"layer1.0.hight_block.relative": np.zeros((4, 99), np.float32)}
    with pytest.raises(ShipdetError, match="not an MPANet checkpoint: its tile of 100"):
        load_network(save(tmp_path / "a.pth", wrong))
