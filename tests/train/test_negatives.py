"""What teaches a network that a speck is no ship, and what counts its false alarms."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from shipdet_engine.cli.main import main
from shipdet_engine.models.mtunet import Layout, MTUNet
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train import augment, crops
from shipdet_engine.train.halos import halo_disagreement, means_beyond_halos
from shipdet_engine.train.losses import peak_loss
from shipdet_engine.train.mining import sweep
from shipdet_engine.train.muon import MuonAdamW, orthogonal
from shipdet_engine.train.options import TrainOptions
from shipdet_engine.train.pasting import GENEROUS, TIGHT, Fleet, label_margin, paste_ship
from shipdet_engine.train.pieces import Pixels, pieces_of
from shipdet_engine.train.preparation import course_of
from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, TrainingScene
from shipdet_engine.train.validation import scene_logits, validate


class Brightness(torch.nn.Module):
    """A network whose logit is 0 at grey 100."""

    tile, crop_step = 128, 16

    def crop_logits(self, grey):
        return (grey - 100) / 10

    logits = crop_logits


def sea_with_a_speck():
    grey = np.full((100, 100), 16, np.float32)
    grey[20:22, 60:63] = 150
    return grey, np.zeros(grey.shape, bool)


@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "empty", "land"])
def test_a_speck_is_a_true_negative_only_where_no_boat_can_be(kind):
    scene = TrainingScene(*sea_with_a_speck(), kind=kind)
    doubtful = kind in ("labelled", "unlabelled")
    assert (scene.classes[21, 61] == UNSURE) == doubtful
    assert len(list(sweep(Brightness(), {7: scene}, np.random.default_rng(0), "cpu"))) == (
        0 if doubtful else 6
    )
    assert (scene.classes == WATER).any() == (kind != "land")


def test_a_sweep_says_where_the_false_alarm_is(monkeypatch):
    monkeypatch.setattr("shipdet_engine.train.mining.SQUARE", 48)
    grey, ships = sea_with_a_speck()
    grey[21, 61] = 200
    scenes = {7: TrainingScene(grey, ships, kind="empty")}
    assert list(sweep(Brightness(), scenes, np.random.default_rng(0), "cpu")) == [
        (7, 21, 61, False)
    ]


def test_a_place_in_a_crop_is_traced_to_its_scene():
    quarter_turn_at_half_size = crops.Origin((7, 100.0, 50.0, False), [[0, -2], [2, 0]])
    assert quarter_turn_at_half_size.moved(3, 5) == (7, 90, 56, False)


def test_a_review_makes_a_speck_background_and_leaves_the_undecided_out():
    grey, ships = sea_with_a_speck()
    undecided = np.indices(grey.shape)[0] > 80
    scene = TrainingScene(grey, ships, rejected=grey > 100, undecided=undecided)
    assert ((scene.classes == UNSURE) == undecided).all()
    assert [21, 61] in scene.points["rejected"].tolist()


def test_a_small_folder_of_scenes_is_drawn_from_as_often_as_a_large_one(tmp_path):
    pieces = []
    for name in ("small/a", "large/a", "large/b", "large/c"):
        (path := tmp_path / f"{name}.png").parent.mkdir(exist_ok=True)
        Image.new("L", (200, 200), 16).save(path)
        pieces += pieces_of(path, None, Settings(), "empty")
    drawn = crops.CropSampler(pieces, [], 0, 1).batch(0, 32, 200)
    assert 80 < sum(crop.origin.spot[0] == 0 for crop in drawn) < 120
    assert 80 < sum((crop.classes == SHIP).any() for crop in drawn) < 160, "with drawn ships"


@pytest.mark.parametrize("roughness", [0.5, 4, 12])
def test_a_pasted_ship_stands_out_from_the_waves(roughness):
    rng, peaks = np.random.default_rng(0), []
    for _ in range(20):
        sea, classes = rng.normal(40, roughness, (64, 64)), np.full((64, 64), WATER, np.uint8)
        paste_ship(grey := sea.copy(), classes, Fleet([], 1, rng), 5)
        peaks.append((grey - sea)[classes == SHIP].max())
    assert min(peaks) > max(5, 3.6 * roughness)


@pytest.mark.parametrize(("rim", "margin"), [(0, TIGHT), (1, GENEROUS)])
def test_drawn_ships_are_labelled_as_tightly_as_the_real_ones(rim, margin):
    grey, ships = np.full((60, 60), 16), np.zeros((60, 60), bool)
    grey[20:24, 20:40], ships[20 - rim : 24 + rim, 20 - rim : 40 + rim] = 150, True
    assert label_margin(TrainingScene(grey, ships).hulls) == margin


@pytest.mark.parametrize("side", [1, 4])
def test_a_false_alarm_or_a_miss_costs_the_same_whatever_its_size(side):
    logits, classes = torch.full((1, 1, 32, 32), -30.0), torch.zeros(1, 1, 32, 32)
    logits[..., 2 : 2 + side, 2 : 2 + side] = 10
    assert peak_loss(logits, classes) == pytest.approx(10, abs=0.01)
    classes[..., 2 : 2 + side, 2 : 2 + side] = UNSURE
    classes[..., 20 : 20 + side, 20 : 20 + side] = SHIP
    assert peak_loss(logits, classes) == pytest.approx(15, abs=0.01)


def test_a_coarse_crop_is_the_mean_of_the_pixels_that_it_covers():
    image = np.random.default_rng(0).random((60, 60), np.float32)
    coarse = augment.averaged(image, 3 * np.eye(2), np.array([31, 31]), 16)
    np.testing.assert_allclose(coarse, image[6:54, 6:54].reshape(16, 3, 16, 3).mean((1, 3)), 1e-4)


@pytest.mark.parametrize("shape", [(20, 300), (128, 128), (129, 231), (7, 7)])
def test_validation_gives_every_pixel_its_own_logit(shape):
    grey = 255 * np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(scene_logits(Brightness(), grey, "cpu"), (grey - 100) / 10, 1e-6)


def test_false_alarms_in_empty_scenes_raise_the_threshold():
    (empty, nothing), port = sea_with_a_speck(), np.full((100, 100), 16, np.float32)
    port[50:54, 20:40], port[50, 20:40] = 200, 140
    sample = [Pixels(port, port > 100, True), Pixels(empty, nothing, True)]
    alone, both = (validate(Brightness(), part, (0, 6), "cpu") for part in (sample[:1], sample))
    assert (alone[0]["merit"], alone[6]["merit"]) == pytest.approx((1, 0.75**0.5))
    assert (both[0]["empty_alarms"], both[0]["merit"]) == (1, pytest.approx(0.4**0.5))
    assert both[6]["merit"] == alone[6]["merit"]


def test_the_command_takes_each_kind_of_scene_and_runs_in_stages(make_set, tmp_path, capsys):
    Image.fromarray(sea_with_a_speck()[0].astype(np.uint8)).save(sea := tmp_path / "sea.png")
    scenes = [f"--{name}={sea}" for name in ("empty", "land", "unlabelled", "validate-empty")]
    common = ["train", str(make_set()), *scenes, "--steps=2", "--checks=1", "--batch=2", "-o"]
    layout = "--layout", "widths=4,4,4,4,4", "depths=1,1,1,1"
    assert main([*common, str(tmp_path / "a"), *layout, "--span", "0", "0.5"]) == 0
    start = f"--start={tmp_path}/a/last.safetensors"
    assert main([*common, str(tmp_path / "b"), start, "--span", "0.79", "0.8"]) == 0
    assert "alarms an empty megapixel" in capsys.readouterr().out
    [scores] = json.loads((tmp_path / "b/history.json").read_text())["history"]
    assert scores["empty_pixels"] == 100 * 100
    groups = torch.load(tmp_path / "b/resume.pt")["trainer"]["optimiser"]["param_groups"]
    assert groups[0]["lr"] == pytest.approx(1e-3 * (1 - 0.795) / 0.7)


def test_within_halos_a_marked_cell_depends_on_nothing_beyond_them():
    torch.manual_seed(0)
    network, grey = MTUNet(Layout((4,) * 5, (1,) * 4)).eval(), 255 * torch.rand(1, 1, 128, 128)
    marked = torch.zeros_like(grey)
    marked[..., :16, :16] = 1

    def run(grey):
        return network.decode(network.encode(network.normalise(grey)), torch.zeros(1, 16, 8, 8))

    def reach():
        logits = run(grey)
        slopes = torch.autograd.grad((logits * marked).sum(), grey)[0]
        return int(slopes.nonzero()[:, 2:].max()) + 1

    grey.requires_grad_()
    with means_beyond_halos(network, marked):
        assert 32 < reach() <= 34
    assert reach() > 64

    network.head.bias.data += 3  # so that every cell is marked, and nothing is cut
    assert halo_disagreement(network, run, grey, run(grey)) < 1e-9


def test_larger_crops_come_in_smaller_batches():
    course = course_of(TrainOptions([], batch=16), MTUNet(Layout((4,) * 5, (1,) * 4)), [])
    assert [phase.batch for phase in course.phases] == [16, 12, 6, 4]


def test_muon_takes_the_convolutions_and_adamw_the_rest():
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(8, 16, 3)
    conv(torch.randn(4, 8, 9, 9)).square().sum().backward()
    slope, before = (
        conv.weight.grad.flatten(1).clone(),
        [p.detach().clone() for p in conv.parameters()],
    )
    MuonAdamW(conv.parameters(), 1e-3, weight_decay=0).step()
    left, _, right = torch.linalg.svd(slope, full_matrices=False)
    turned = left.T @ (before[0] - conv.weight).flatten(1) @ right.T / 7e-3
    torch.testing.assert_close(turned, torch.eye(16), atol=0.35, rtol=0)
    torch.testing.assert_close((before[1] - conv.bias).abs(), torch.full((16,), 1e-3))
    assert orthogonal([torch.zeros(4, 9)])[0].abs().max() == 0
