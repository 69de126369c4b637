"""The data's pieces, the two samplers and the losses."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from rasters import write
from scipy import ndimage

from shipdet_engine import ShipdetError
from shipdet_engine.data.labelled import Pair
from shipdet_engine.engine.scaling import grey_levels
from shipdet_engine.kernels.device import Host
from shipdet_engine.kernels.tiles import Scaling, Strip
from shipdet_engine.models.network import TrainedFor
from shipdet_engine.scene.settings import Settings
from shipdet_engine.train import crops, pasting, pieces
from shipdet_engine.train.losses import LOSSES
from shipdet_engine.train.options import LOSS_NAMES, RECIPE_NAMES, TrainOptions
from shipdet_engine.train.pasting import Fleet
from shipdet_engine.train.pieces import split_data
from shipdet_engine.train.preparation import data_of
from shipdet_engine.train.recipes import RECIPES
from shipdet_engine.train.scenes import SHIP, UNSURE, WATER, Cloud, Hull, TrainingScene
from shipdet_engine.train.tiles import TileSampler


def split(*data, warn=pytest.fail):
    return split_data(data, [], Settings(), warn)


def names(some):
    return [piece.image.stem for piece in some]


def test_the_command_line_offers_what_exists():
    assert (tuple(LOSSES), tuple(RECIPES)) == (LOSS_NAMES, RECIPE_NAMES)


def test_validation_takes_whole_scenes_and_never_the_test_list(make_set):
    training, validation = split(make_set())
    assert names(validation) == ["1-00-00", "1-00-01"]
    assert {name[0] for name in names(training)} == set("023")


def test_a_val_list_is_used_and_kept_out_of_training(make_set):
    folder = make_set()
    (folder / "idx_1+1/val.txt").write_text("3-00-01")
    training, validation = split(folder)
    assert names(validation) == ["3-00-01"] and len(training) == 7


def test_a_mask_that_does_not_fit_is_named_and_left_out(make_set):
    folder, said = make_set(), []
    Image.new("L", (50, 96)).save(folder / "masks/2-00-01.png")
    assert "2-00-01" not in names(split(folder, warn=said.append)[0])
    assert said == [
        f"{folder}/masks/2-00-01.png: left out: it is 50 x 96, but its image is 96 x 96"
    ]


def test_a_whole_scene_is_cut_into_pieces_that_are_each_scaled_as_a_scene(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(900, 999, (150, 250)).astype(np.uint16)
    mask = pixels > 995
    pixels[:40, :60] += 20_000
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    Image.fromarray(mask.astype(np.uint8)).save(tmp_path / "a.truth.tif")
    with pytest.raises(ShipdetError, match="too little to both train and validate on"):
        split(tmp_path / "a.tif")
    monkeypatch.setattr(pieces, "LONGEST_SIDE", 100)
    training, validation = split(tmp_path / "a.tif")
    assert (len(training), len(validation)) == (5, 1)
    for piece in training + validation:
        alone = grey_levels(Host(), Strip(pixels[piece.rows, piece.cols], None), Scaling())
        np.testing.assert_array_equal(piece.read().grey, alone)
        np.testing.assert_array_equal(piece.read().ships, mask[piece.rows, piece.cols])


@pytest.mark.parametrize(("stretch", "sea"), [(False, 40), (True, 16)])
def test_8_bit_data_is_scaled_as_its_network_will_get_it(make_set, stretch, sea):
    network = SimpleNamespace(trained_for=TrainedFor(stretch_8_bit=stretch))
    for part in data_of(TrainOptions([make_set()]), network, pytest.fail):
        assert np.median(part[0].read().grey) == pytest.approx(sea, abs=2)


def test_unlabelled_boats_and_invisible_ships_are_left_out_of_the_loss():
    grey, ships = np.full((100, 100), 16.0), np.zeros((100, 100), bool)
    grey[20:23, 20:28] = grey[50:53, 50:58] = 150
    ships[50:53, 50:58] = ships[80:83, 80:88] = True
    classes = TrainingScene(grey, ships).classes
    assert [classes[21, 22], classes[51, 52], classes[81, 82]] == [UNSURE, SHIP, UNSURE]


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_pulls_ships_up_and_the_rest_down(name):
    classes, logits = torch.tensor([SHIP, 0, UNSURE]), torch.zeros(3, requires_grad=True)
    LOSSES[name](logits, classes).backward()
    assert logits.grad.sign().tolist() == [-1, 1, 0]


def test_the_papers_losses_by_hand():
    logits, classes = torch.tensor([0.8, 0.1]).logit(), torch.tensor([SHIP, 0])
    overlap, rights = (1 + 0.8) / (1 + 0.9 + 1 - 0.8), (0.5 + 0.999 * 0.3, 0.5 + 0.999 * 0.4)
    terms = [-w * (1 - p) ** 2 * math.log(p) for w, p in zip((0.75, 0.25), rights, strict=True)]
    expected = {
        "soft-iou": 1 - overlap,
        "focal": sum(terms),
        "focal-iou": sum((1 - overlap) * term ** ((1 + overlap) / 2) for term in terms),
    }
    found = {name: LOSSES[name](logits, classes).item() for name in expected}
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_wake_is_outside_the_mask_and_dimmer_than_its_ship():
    mask, rng, wakes = np.pad(np.ones((5, 26), bool), 4), np.random.default_rng(0), 0
    for _ in range(40):
        grey, classes = np.zeros((96, 96)), np.full((96, 96), WATER, np.uint8)
        pasting.paste_ship(grey, classes, Fleet([Hull(mask * np.float32(90), mask)], 1, rng), 9)
        astern = grey[ndimage.distance_transform_edt(classes != SHIP) > 4]
        wakes += astern.max() > 1
        assert astern.max() <= grey[classes == SHIP].max(initial=0)
    assert 5 < wakes < 25


def test_crops_depend_on_the_step_alone_and_their_masks_lie_on_bright_pixels(make_set, monkeypatch):
    monkeypatch.setattr(crops, "PIXELS_HELD", 2 * 96 * 96)
    training, cloud = (
        split(make_set())[0],
        Cloud(ndimage.zoom(np.random.default_rng(0).random((9, 9)), 9)),
    )
    running, contrasts, held = crops.CropSampler(training, [cloud], 1, 60), [], set()
    for step in range(0, 60, 4):
        fresh = crops.CropSampler(training, [cloud], 1, 60)
        for crop, again in zip(running.batch(step, 64, 4), fresh.batch(step, 64, 4), strict=True):
            np.testing.assert_array_equal(crop.grey, again.grey)
            if crop.origin and (crop.classes == SHIP).any():
                contrasts.append(crop.grey[crop.classes == SHIP].mean() - np.median(crop.grey))
        assert len(running._scenes) == 2 + 1
        held |= set(running._scenes)
    assert len(held) == 6 + 1, "in time, every piece is drawn from"
    assert len(contrasts) > 20 and min(contrasts) > 5


@pytest.mark.parametrize("angle", [0.0, 0.6, 2.0])
def test_a_moored_ship_lies_along_its_quay(angle):
    rows, cols = np.indices((96, 96)) - 48
    seaward = rows * np.cos(angle) + cols * np.sin(angle)
    grey, classes = np.where(seaward > 0, 16.0, 150), (seaward > 3).astype(np.uint8)
    mask, rng = np.pad(np.ones((5, 26), bool), 4), np.random.default_rng(0)
    for _ in range(20):
        if not (classes == SHIP).any():
            pasting.moor_ship(grey, classes, Fleet([Hull(mask * np.float32(90), mask)], 1, rng), 16)
    distances = seaward[classes == SHIP]
    assert -3 < distances.min() < 2 and distances.max() < 10


@pytest.mark.parametrize("blur", [0.5, 1.0, 2.0])
def test_a_moored_ship_is_as_blurred_as_its_quay(blur):
    shore = np.where(np.indices((96, 96))[0] > 48, 16.0, 150)
    quay, rng = ndimage.gaussian_filter(shore, blur), np.random.default_rng(0)
    assert pasting.blur_of(quay) == pytest.approx(blur, abs=0.1)
    slopes = []
    for _ in range(50):
        grey, classes = quay.copy(), (quay < 17).astype(np.uint8)
        pasting.moor_ship(grey, classes, Fleet([], 1, rng), 16)
        if (classes == SHIP).any():
            slopes.append(np.abs(np.diff(grey - quay, axis=0)).max() / (grey - quay).max())
    # Through that blur, a line's steepest slope is 0.61 / blur of its height, and a step's 0.4.
    assert len(slopes) > 15 and 0.25 < np.median(slopes) * blur < 0.7


def test_the_papers_epochs_visit_every_patch_and_paste_ships_with_their_masks(
    make_set, monkeypatch
):
    training, read = split(make_set())[0], []
    real = pieces.Piece.read
    monkeypatch.setattr(pieces.Piece, "read", lambda piece: read.append(piece) or real(piece))
    tiles = [tile for step in range(4) for tile in TileSampler(training, 0).batch(step, 96, 3)]
    assert sorted(names(read[:6])) == sorted(names(read[6:])) == names(training) != names(read[:6])
    pairs = zip(tiles, read, strict=True)
    assert sum((tile.classes == SHIP).sum() > real(piece).ships.sum() for tile, piece in pairs) > 3
    for tile in tiles:
        assert (
            tile.grey[tile.classes == SHIP].mean() > 110 > 50 > tile.grey[tile.classes == 0].mean()
        )


def palette(mask, colours):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("png", lambda mask: palette(mask, [68, 1, 84, 253, 231, 36])),
        ("png", lambda mask: palette(~mask, [255, 255, 255, 0, 0, 0])),
        (
            "png",
            lambda mask: Image.fromarray(np.dstack([mask | True] * 3 + [mask]) * np.uint8(255)),
        ),
        ("png", lambda mask: Image.fromarray(mask[..., None] * np.uint8([1, 0, 0]))),
        ("jpg", lambda mask: Image.fromarray(mask * np.uint8(255))),
    ],
)
def test_masks_as_tools_save_them(tmp_path, name, draw):
    mask = np.zeros((48, 48), bool)
    mask[10:13, 20:25] = True
    draw(mask).save(path := tmp_path / f"mask.{name}")
    np.testing.assert_array_equal(Pair(path, path).truth(), mask)


def test_a_masks_nodata_is_not_ship_and_an_inverted_one_is_refused(tmp_path):
    mask = np.zeros((48, 48), np.uint8)
    mask[:10], mask[20, 20] = 255, 1
    path = write(tmp_path / "mask.tif", mask, nodata=255)
    assert Pair(path, path).truth().sum() == 1
    with pytest.raises(ShipdetError, match="over half of it is ship"):
        Pair(path, write(tmp_path / "inverted.tif", 255 - mask)).truth()
