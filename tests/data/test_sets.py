"""Folders of images and masks, with their lists, as the published sets have them."""

import numpy as np
import pytest
from PIL import Image

from shipdet_engine import ShipdetError
from shipdet_engine.data.labelled import Pair, find_pairs

SHIP = np.zeros((48, 48), bool)
SHIP[10:13, 20:25] = True
STRAYS = (np.indices(SHIP.shape) % 7 == 0).all(axis=0)


def make_set(folder, lists=(), masks=(SHIP,) * 3):
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
        for name, mask in zip("abc", masks, strict=True):
            Image.fromarray(mask).save(folder / kind / f"{name}.png")
    for name, text in dict(lists).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def names(folder, split=None):
    return "".join(pair.image.stem for pair in find_pairs([folder], split))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("img_idx/train_SET.txt", "img_idx/test_SET.txt"),
        ("train_IRSTD-1K.txt", "test_IRSTD-1K.txt"),
        ("50_50/train.txt", "50_50/test.txt"),
        ("trainval.txt", "test.txt"),
    ],
)
def test_the_test_list_is_found_wherever_sets_keep_it(tmp_path, train, test):
    folder = make_set(tmp_path, {train: "a.png\nimages/b.png\n", test: "c \nc\n", "README.txt": ""})
    assert (names(folder), names(folder, "train")) == ("c", "ab")


def test_training_images_are_never_scored_unasked(tmp_path):
    assert names(make_set(tmp_path / "no lists")) == "abc"
    assert names(make_set(tmp_path / "one line", {"idx/test.txt": "c a"})) == "ca"
    with pytest.raises(ShipdetError, match="has no split test; it has train"):
        names(make_set(tmp_path / "one", {"img_idx/train_X.txt": "a"}))
    lists = {"img_idx/test_X.txt": "a", "img_idx/test_Y.txt": "b"}
    assert names(make_set(tmp_path / "Y", lists)) == "b"
    with pytest.raises(ShipdetError, match="test could be img_idx/test_X or img_idx/test_Y"):
        names(make_set(tmp_path / "Z", lists))
    assert names(tmp_path / "Z", "test_X") == names(tmp_path / "Z", "img_idx/test_X") == "a"


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
@pytest.mark.parametrize("stray", [1, 3, 100])
def test_stray_values_in_a_black_and_white_mask_are_not_ships(tmp_path, mode, stray):
    mask = np.where(SHIP, 255, STRAYS * stray).astype(np.uint8)
    Image.fromarray(mask).convert(mode).save(path := tmp_path / "mask.png")
    np.testing.assert_array_equal(Pair(path, path).truth(), SHIP)
    assert not Pair(path, path).truth(slice(20, 48)).any()


def test_a_mask_of_strays_alone_is_judged_by_its_set(tmp_path):
    white, ones, strays = SHIP * np.uint8(255), SHIP * np.uint8(1), STRAYS * np.uint8(1)
    for name, first, expected in (("white", white, 0), ("ones", ones, STRAYS.sum())):
        pairs = find_pairs([make_set(tmp_path / name, masks=(first, ones, strays))])
        assert [pair.truth().sum() for pair in pairs] == [15, 15, expected]


@pytest.mark.parametrize(("count", "kind"), [(2, np.uint8), (255, np.uint8), (300, np.uint16)])
def test_every_numbered_ship_counts(tmp_path, count, kind):
    mask = np.zeros(48 * 48, kind)
    mask[: 4 * count : 4] = np.arange(1, count + 1)
    Image.fromarray(mask.reshape(48, 48)).save(path := tmp_path / "mask.png")
    assert Pair(path, path).truth().sum() == count
