"""What the commands say and write when the engine has a screen."""

import json

import numpy as np
import pytest
import rasterio
import toy
from rasters import write

from shipdet_engine.cli.main import main


@pytest.fixture
def run(tmp_path, capsys):
    engine = toy.write_screened(tmp_path / "engine", blind_below=200)

    def command(name, pixels, *options):
        scene = tmp_path / "a.tif"
        if not scene.exists():
            write(scene, pixels)
            write(tmp_path / "a.truth.tif", (pixels > 128).astype(np.uint8))
        assert main([name, str(scene), "--engine", str(engine), *map(str, options)]) == 0
        return capsys.readouterr().out

    return command


def ships(level):
    pixels = toy.scene(400, 400, 0)
    pixels[5::100, 5::100] = level
    return pixels


def test_the_summary_gives_the_share_and_says_when_it_ran_dense(run, tmp_path):
    assert "% computed, audit found no missed ship" in run(
        "infer", ships(255), "-o", tmp_path / "out"
    )
    assert "finished earlier" in run("infer", ships(255), "-o", tmp_path / "out")
    said = run("infer", ships(255), "-o", tmp_path / "out", "--logits")
    assert "16 ships in" in said and "run dense (every logit is wanted)" in said
    assert "finished earlier" in run("infer", ships(255), "-o", tmp_path / "out")
    assert (tmp_path / "out/a.logits.tif").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_asking_for_one_more_output_removes_no_other(run, tmp_path, order):
    for options in [["--mask", "--downlink", 900], ["--logits"]][::order]:
        run("infer", ships(255), "-o", tmp_path / "out", *options)
    outputs = json.loads((tmp_path / "out/a.run.json").read_text())["outputs"]
    assert set(outputs) == {"csv", "geojson", "mask.tif", "logits.tif", "downlink.zip"}
    assert all((tmp_path / "out" / name).exists() for name in outputs.values())


def test_eval_says_when_the_screen_did_not_run(run):
    said = run("eval", toy.scene(100, 100), "--gate", "--threshold", 0.4)
    assert "1 of 1 ran dense: the screen holds only from" in said


def test_a_failed_audit_widens_the_search_and_says_so(run, tmp_path):
    pixels = toy.scene(400, 400, 0)
    pixels[5::60, 5::60] = 190
    assert "and widened the search" in run("infer", pixels, "-o", tmp_path / "out", "--mask")
    with rasterio.open(tmp_path / "out/a.mask.tif") as mask:
        np.testing.assert_array_equal(mask.read(1) > 0, pixels > 128)
    assert json.loads((tmp_path / "out/a.run.json").read_text())["screen"]["audit"]["missed"] > 0


def test_eval_scores_the_screen_and_draws_its_curves_dense(run, tmp_path):
    pytest.importorskip("scipy")
    pixels = ships(255)
    pixels[255, 255] = 135  # which only the dense network finds
    said = run("eval", pixels, "--gate", "--json", tmp_path / "e.json")
    record = json.loads((tmp_path / "e.json").read_text())
    assert "curves ran dense" in said
    assert [record["scores"][f"openvino fp32{how}"]["found"] for how in (" screened", "")] == [
        16,
        17,
    ]
    assert (record["gate"]["intersection"], record["gate"]["union"]) == (16, 17)
    half = record["roc"]["openvino fp32"][6]
    assert (half["threshold"], half["found"]) == (0.5, 17)


def test_bench_sets_screened_beside_dense(run, tmp_path):
    assert "The screen computed" in run("bench", ships(255), "--json", tmp_path / "b.json")
    screened, dense = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert screened["name"] == dense["name"] + " screened"
    assert screened["against_fp32"]["kept"] == dense["ships"] == 16
