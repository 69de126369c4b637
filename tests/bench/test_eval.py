import json

import numpy as np
import pytest
import toy
from PIL import Image
from rasters import write

from shipdet_engine.cli.main import main
from shipdet_engine.metrics.accuracy import Accuracy, Truth, top_hat


@pytest.mark.parametrize("seed", range(4))
def test_the_measures_equal_an_independent_implementation(seed):
    metrics = pytest.importorskip("py_irstd_metrics")
    by_target = metrics.ProbabilityDetectionAndFalseAlarmRate()
    handlers = {
        "iou": metrics.IoUHandler(with_dynamic=False, sample_based=False),
        "niou": metrics.IoUHandler(with_dynamic=False, sample_based=True),
        "f1": metrics.FmeasureHandler(
            with_dynamic=False, with_binary=True, sample_based=False, beta=1
        ),
    }
    by_pixel, total, rng = (
        metrics.CMMetrics(metric_handlers=handlers),
        Accuracy(),
        np.random.default_rng(seed),
    )
    for ships in (0, 3, 40, 40):
        truth = toy.scene(60, 70, ships, seed + ships) > 128
        found = np.roll(truth, rng.integers(-3, 4, 2), (0, 1)) | (
            rng.random(truth.shape) < ships / 4000
        )
        total += Truth(truth).score(found)
        by_target.update(found.astype(float), truth)
        by_pixel.update(found.astype(float), truth)
    expected = {name: float(np.squeeze(each["binary"])) for name, each in by_pixel.get().items()}
    expected |= dict(
        zip(("pd", "fa"), (each.item() for each in by_target.get().values()), strict=True)
    )
    assert {name: total.as_record()[name] for name in expected} == pytest.approx(expected)


def test_a_detection_finds_one_ship_and_only_under_three_pixels_away():
    truth, found = np.zeros((2, 20, 40), bool)
    truth[5, [4, 8, 30]] = found[5, [6, 33]] = True
    score = Truth(truth).score(found)
    assert (score.ships, score.found, score.false_pixels) == (3, 1, 1)


def test_undecided_pixels_are_never_false_alarms():
    truth, undecided = np.zeros((2, 20, 40), bool)
    truth[2, 2] = undecided[:, 20:] = True
    score = Truth(truth, undecided).score(np.ones(truth.shape, bool))
    assert (score.false_pixels, score.pixels) == (400, 400)


def test_top_hat_finds_a_speck_on_a_slope_and_not_a_plateau():
    grey = np.tile(np.linspace(0, 50, 100, dtype=np.float32), (100, 1))
    grey[60:, :40] += 150
    grey[20:23, 50:55] += 60
    response, threshold = top_hat(grey)
    assert np.argwhere(response > threshold)[[0, -1]].tolist() == [[20, 50], [22, 54]]


def evaluate(engine, tmp_path, *arguments):
    status = main(
        ["eval", *map(str, arguments), f"--engine={engine}", f"--json={tmp_path / 'scores.json'}"]
    )
    return status or json.loads((tmp_path / "scores.json").read_text())


@pytest.mark.parametrize("mask_name", ["{}.png", "{}_pixels0.png"])
def test_a_patch_set_with_splits_colour_and_a_mask_that_does_not_fit(
    toy_engine, tmp_path, capsys, mask_name
):
    for name in ("images", "masks", "idx_4"):
        (tmp_path / "set" / name).mkdir(parents=True)
    for seed, (name, mode) in enumerate(zip("abcd", ("L", "RGBA", "P", "L"), strict=True)):
        pixels = toy.scene(seed=seed)
        Image.fromarray(pixels).convert(mode).save(tmp_path / f"set/images/{name}.png")
        Image.fromarray(pixels[name == "d" :] > 128).save(
            tmp_path / "set/masks" / mask_name.format(name)
        )
    (tmp_path / "set/idx_4/test.txt").write_bytes(b"\xef\xbb\xbfb\r\nc\r\nd\r\n\r\n")
    (tmp_path / "set/idx_4/train.txt").write_text("a")

    record = evaluate(toy_engine, tmp_path, tmp_path / "set")
    assert (
        f"{mask_name.format('d')}: left out: it is 210 x 149, but its image is 210 x 150"
        in capsys.readouterr().err
    )
    ours = next(iter(record["scores"].values()))
    assert [ours[key] for key in ("images", "pd", "fa", "iou", "niou", "f1")] == [2, 1, 0, 1, 1, 1]
    assert len(evaluate(toy_engine, tmp_path, tmp_path / "set", "--split=train")["images"]) == 1
    assert evaluate(toy_engine, tmp_path, tmp_path / "set", "--split=val") == 1
    assert "has no split val; it has test, train" in capsys.readouterr().err


def test_whole_scenes_with_curves_and_the_gate(toy_engine, tmp_path):
    pytest.importorskip("torch")
    pixels = toy.scene(300, 300, 120)
    for scene, mask in (("a/one.tif", "a/one.truth.tif"), ("b/B08.tif", "b/mask.tif")):
        write(tmp_path / "in" / scene, pixels)
        write(tmp_path / "in" / mask, (pixels > 128).astype(np.uint8))
    options = "--roc", tmp_path / "roc.png", "--backend=torch", "--precision=fp16", "--gate"
    record = evaluate(toy_engine, tmp_path, tmp_path / "in", *options)
    assert (list(record["scores"]), len(record["images"])) == (
        ["torch fp16", "torch fp32", "top-hat"],
        2,
    )
    assert record["gate"]["verdict"] == "passed"
    for point in record["roc"]["torch fp32"]:
        above = 1 / (1 + np.exp(-toy.logits_of(pixels))) > point["threshold"]
        assert point["iou"] == pytest.approx(
            (above & (pixels > 128)).sum() / (above | (pixels > 128)).sum()
        )
    assert Image.open(tmp_path / "roc.png").size == (1100, 900)


def test_a_scene_without_a_mask_is_named(toy_engine, tmp_path, capsys):
    assert evaluate(toy_engine, tmp_path, write(tmp_path / "a.tif", toy.scene())) == 1
    assert "a.tif: has no mask beside it" in capsys.readouterr().err
