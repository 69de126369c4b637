import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios

import numpy as np
import pytest
import rasterio
import toy
from rasters import GRIDS, infer, table, write

from shipdet_engine.cli.main import main
from shipdet_engine.scene.georeference import Georeference

PIXELS = toy.scene(ships=25)


def test_the_outputs_of_one_scene(toy_engine, detector, tmp_path, capfd, monkeypatch):
    path = write(
        tmp_path / "in/port.v2.tif",
        PIXELS,
        edit=lambda f: f.update_tags(SENSING_TIME="20230601T102030"),
    )
    monkeypatch.chdir(tmp_path)
    assert infer(toy_engine, path) == 0
    said, ships = capfd.readouterr(), detector.detect(path).ships
    assert said.err == "" and said.out.count("\n") == 1
    assert (
        f"{len(ships)} ships in " in said.out
        and "10 m pixels (model 10 m) -> port.v2.csv" in said.out
    )
    assert {each.name for each in tmp_path.iterdir()} == {
        "in",
        "port.v2.csv",
        "port.v2.geojson",
        "port.v2.run.json",
    }

    rows = table(tmp_path / "port.v2.csv")
    assert list(rows[0])[:7] == ["id", "row", "col", "lon", "lat", "score", "area_px"]
    assert {(row["time"], row["scene"]) for row in rows} == {
        ("2023-06-01T10:20:30Z", "port.v2.tif")
    }
    for column, tolerance in (
        ("row", 6e-4),
        ("lon", 1e-8),
        ("score", 1e-6),
        ("length_m", 0.06),
        ("at_edge", 0),
    ):
        np.testing.assert_allclose(
            [float(row[column]) for row in rows], ships[column], atol=tolerance
        )
    features = json.loads((tmp_path / "port.v2.geojson").read_text())["features"]
    assert [each["geometry"]["coordinates"] for each in features] == [
        [float(r["lon"]), float(r["lat"])] for r in rows
    ]

    record = json.loads((tmp_path / "port.v2.run.json").read_text())
    assert (record["counts"]["ships"], record["scaling"]["high"]) == (len(ships), 255)
    assert {"scale", "read", "gather", "network", "stitch", "label", "write"} <= set(
        record["seconds"]["stages"]
    )


@pytest.mark.parametrize("grid", ["rotated", "control points", "RPCs"])
def test_rasters_land_where_the_scene_is(toy_engine, tmp_path, grid):
    pixels = np.where(np.tri(*PIXELS.shape, k=150), PIXELS, 0)
    path, out = write(tmp_path / "a.tif", pixels, place=GRIDS[grid], nodata=0), tmp_path / "out"
    assert infer(toy_engine, path, "-o", out, "--mask", "--logits", "--chips") == 0
    rows = table(out / "a.csv")

    def assert_ship_is_placed(file, row, top=0, left=0):
        at = np.array([float(row["row"]) - top]), np.array([float(row["col"]) - left])
        assert np.ravel(Georeference(file).lonlat(*at)) == pytest.approx(
            [float(row["lon"]), float(row["lat"])], abs=1e-7
        )

    with rasterio.open(out / "a.mask.tif") as mask, rasterio.open(out / "a.logits.tif") as logits:
        np.testing.assert_array_equal(mask.read(1), (pixels > 128) * 255)
        np.testing.assert_allclose(
            logits.read(1), np.where(pixels, toy.logits_of(pixels), np.nan), atol=1e-5
        )
        assert_ship_is_placed(mask, rows[3])
        assert_ship_is_placed(logits, rows[3])

    assert len(list((out / "a.chips").iterdir())) == len(rows)
    row = next(r for r in rows if 40 < float(r["row"]) < 110 and 40 < float(r["col"]) < 120)
    top, left = (
        (int(row[f"{axis}_min"]) + int(row[f"{axis}_max"]) + 1 - 64) // 2 for axis in ("row", "col")
    )
    with rasterio.open(out / f"a.chips/{row['id']}.tif") as chip:
        np.testing.assert_array_equal(chip.read(1), pixels[top : top + 64, left : left + 64])
        assert_ship_is_placed(chip, row, top, left)


def test_a_scene_without_ships_still_has_every_output(toy_engine, tmp_path):
    path = write(tmp_path / "a.tif", PIXELS // 4)
    assert infer(toy_engine, path, "-o", tmp_path, "--report", "--chips") == 0
    assert (table(tmp_path / "a.csv"), list((tmp_path / "a.chips").iterdir())) == ([], [])
    assert json.loads((tmp_path / "a.geojson").read_text()) == {
        "type": "FeatureCollection",
        "features": [],
    }


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1.tif", "'=1+1.tif"),
        ("a;@b.tif", "a;'@b.tif"),
        ('a,"b".tif', 'a,"b".tif'),
        ("-é.tif", "'-é.tif"),
    ],
)
def test_file_names_stay_text_in_a_spreadsheet(toy_engine, tmp_path, name, cell):
    assert infer(toy_engine, write(tmp_path / name, PIXELS), "-o", tmp_path) == 0
    assert table((tmp_path / name).with_suffix(".csv"))[0]["scene"] == cell


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--threshold", "2"], "threshold 2.0"),
        (["--bbox", "0", "50", "10", "40"], "west, south, east, north"),
        (["--exclude", "absent.geojson"], "absent.geojson: No such file"),
        (["--resample", "0.01"], "past the limit of 32 times"),
        (["--batch", "0"], "batch 0"),
        (["-o", "a.tif"], "a.tif: cannot be the output folder"),
        (["-o", "a.tif/below"], "cannot be the output folder"),
    ],
)
def test_a_bad_option_is_one_line(toy_engine, tmp_path, monkeypatch, capfd, arguments, cause):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "a.tif", PIXELS)
    assert infer(toy_engine, "a.tif", *arguments) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert cause in line and list(tmp_path.iterdir()) == [path]


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["infer", "a.tif", "--backend", "cuda"])
    assert capsys.readouterr().err.count("\n") == 1


def test_a_terminal_gets_a_progress_bar(toy_engine, tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = "infer", write(tmp_path / "a.tif", PIXELS), "-o", tmp_path, "--engine", toy_engine
    subprocess.run([sys.executable, "-m", "shipdet_engine", *command], stderr=theirs, check=True)
    assert "0/20" in os.read(ours, 4096).decode()


def test_a_warm_start_imports_nothing_slow_and_opts_out_of_telemetry(toy_engine, tmp_path):
    arguments = ["infer", write(tmp_path / "a.tif", PIXELS), "--force", "--backend=openvino"]
    assert infer(toy_engine, *arguments[1:], "-o", tmp_path) == 0
    slow = {"onnx", "torch", "scipy", "shapely", "pyogrio", "PIL", "tqdm", "openvino_telemetry"}
    slow |= {f"shipdet_engine.{name}" for name in ("builder", "export", "train", "cli.bench")}
    program = (
        "import os, sys; from shipdet_engine.cli.main import main; main()\n"
        f"print({slow} & set(sys.modules),"
        " os.environ['OPENVINO_TELEMETRY_OPTOUT'])"
    )
    command = [sys.executable, "-c", program, *arguments, "--engine", toy_engine, "-o", tmp_path]
    environment = os.environ | {"OPENVINO_TELEMETRY_OPTOUT": "0"}
    assert subprocess.check_output(command, text=True, env=environment).endswith("set() 1\n")
