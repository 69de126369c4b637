"""MTU-Net in windows, and fitting a screen."""

import numpy as np
import parity
import pytest
import torch
import toy

from shipdet_engine import ShipdetError, build
from shipdet_engine.bench.floors import network_cost
from shipdet_engine.calib import screen
from shipdet_engine.calib.calibration import Calibration
from shipdet_engine.calib.samples import Sample, emulated, load_graph
from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.export import mtunet
from shipdet_engine.export.scout import export_scout
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.models.checkpoint import load_network
from shipdet_engine.models.scout import Scout
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train.muon import Muon

WEIGHTS = parity.weights(parity.SMALL)
REACH = 176  # of the small network's convolutions, in pixels


@pytest.fixture(scope="module")
def with_mean_context(tmp_path_factory):
    """The reference's logits with its context averaged, and that mean as calibration takes it."""
    path = parity.save_checkpoint(tmp_path_factory.mktemp("mtunet") / "a.tar", WEIGHTS)
    network, exporter = load_network(path), mtunet.exporter(WEIGHTS)
    with torch.no_grad():
        maps = network.encode(torch.from_numpy(parity.tile()).expand(-1, 3, -1, -1))
        context = network.context(maps)
        logits = network.decode(maps, context.mean((2, 3), keepdim=True).expand_as(context))
    means = {exporter.context: []}
    emulated(exporter.dense(None), {}, means)(parity.tile()[0, 0])
    return logits[0, 0].numpy(), exporter.windows(means[exporter.context][0], None)


@pytest.mark.parametrize(
    ("backend", "top", "left"), [("openvino", 0, 0), ("openvino", 240, 640), (None, 640, 304)]
)
def test_a_window_equals_its_tile_wherever_no_cut_is_in_reach(
    with_mean_context, backend, top, left
):
    expected, graph = with_mean_context
    box = np.s_[top : top + 384, left : left + 384]
    window = np.stack([parity.tile()[0, 0][box], *np.mgrid[box]]).astype(np.float32)
    [found] = load_graph(backend and open_backend(backend), graph, 384).outputs(window)
    core = tuple(
        slice(REACH * (each.start > 0), -REACH if each.stop < 1024 else None) for each in box
    )
    assert relative_error(found[core], expected[box][core]) < 1e-4


def test_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(8, 4, 3, 3))
    theirs = torch.nn.Parameter(ours.detach().flatten(1).clone())
    optimisers = Muon([ours], 0.1, 0.05), torch.optim.Muon([theirs], 0.1, weight_decay=0.05)
    for gradient in torch.randn(5, 8, 4, 3, 3):
        ours.grad, theirs.grad = gradient.clone(), gradient.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    np.testing.assert_allclose(ours.detach().flatten(1), theirs.detach(), atol=5e-3)


def test_the_scouts_graph_is_its_network_and_as_cheap_as_documented():
    torch.manual_seed(0)
    scout, tiles = Scout(), torch.randn(2, 1, 208, 208)
    scout(tiles)  # so that its BatchNorms hold something to fold
    weights = {key: tensor.numpy() for key, tensor in scout.state_dict().items()}
    [found] = load_graph(open_backend("openvino"), export_scout(weights, 208)).outputs(
        tiles[0].numpy()
    )
    np.testing.assert_allclose(found, scout.eval()(tiles)[0, 0].detach(), atol=1e-5)
    assert network_cost(with_batch(export_scout(weights, 1024).SerializeToString(), 1))[0] < 2.1e9


def test_a_fitted_screen_skips_the_sea_and_keeps_the_ships_of_another_scene(tmp_path, monkeypatch):
    monkeypatch.setattr("shipdet_engine.calib.scout.CROP", 64)
    for seed in range(4):
        np.save(tmp_path / f"{seed}.npy", toy.scene(740, 740, 40, seed))
    draft = toy.draft_of(256)
    calibration = Calibration(draft, sorted(tmp_path.glob("*.npy")), [], Settings(), print)
    calibration.add_screen(steps=1200)
    engine = calibration.draft.write(tmp_path)
    assert {rules.gate["verdict"] for rules in engine.manifest.screen.rules.values()} == {"passed"}

    pixels = toy.scene(2500, 2500, 70, seed=9)
    found = find_with_arrays(load_engine(tmp_path), pixels, Settings())
    assert Agreement.between(found.logits, toy.logits_of(pixels), 0).verdict == "passed"
    assert found.record["screen"]["share_computed"] < 0.3


def search_with(windows_bias, blind_below=100, **how):
    """Its windows are off by a bias, as they are where a network leans on its context."""
    exporter = toy.draft_of(256).exporter
    writer = toy.WindowWriter(256, None)
    x = toy.one_convolution(writer, x=writer.grey)
    windows = writer.finish_windows(writer.node("Add", x, np.array(windows_bias)))
    scout = export_scout(toy.scout_weights(blind_below), 256)
    held_out = []
    for seed in range(30):
        grey = toy.scene(256, 256, 3, seed)
        grey[100:104, 100:110] = 140 if seed % 2 else 20
        held_out.append(Sample((grey.astype("f4") - 40) / 32, toy.logits_of(grey), grey >= 0))
    search = screen.ScreenSearch(scout, exporter.dense(None), windows, None, 0)
    return search.fit(0, held_out, 1, **how)[0]


@pytest.mark.parametrize(("bias", "halo", "doubt"), [(0.0, 32, 0), (-1.0, 64, 2.2), (-30.0, 0, 0)])
def test_the_rules_grow_more_careful_until_the_gate_passes(monkeypatch, bias, halo, doubt):
    monkeypatch.setattr("shipdet_engine.engine.screen.windows.DENSE_COST", 9)  # the tile is small
    rules = search_with(bias)
    assert (rules.halo, rules.doubt) == (halo, doubt)


def test_a_cpus_default_takes_a_wider_halo_than_the_gate_needs(monkeypatch):
    def judged(screener, *_):
        return Agreement(99, 99, 99, 0, {32: 94, 48: 97}[screener.rules.halo], 100), 0.5

    monkeypatch.setattr(screen, "judge", judged)
    assert search_with(0.0).halo == 32
    assert search_with(0.0, wanted=screen.DEFAULT_IOU).halo == 48


def test_a_scout_that_misses_ships_gives_no_engine():
    with pytest.raises(ShipdetError, match="fails the gate even with whole tiles"):
        search_with(0.0, blind_below=255)


def test_a_screen_needs_scenes(tmp_path):
    with pytest.raises(ShipdetError, match="--screen: needs --calib"):
        build(None, tmp_path / "engine", screen=True)
