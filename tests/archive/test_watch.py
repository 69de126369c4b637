"""--watch, and --json."""

import json
import os
import signal
import subprocess
import sys

import pytest
import toy
from rasters import infer, table, write

from shipdet_engine.archive.watch import Watcher


def ready(watcher):
    return sorted(scene.name for scene in watcher.look().ready)


def test_a_scene_is_offered_once_it_rests_and_again_when_it_changes(tmp_path):
    watcher, path = Watcher([str(tmp_path)]), tmp_path / "a.tif"
    assert [watcher.look().faults for _ in range(3)] == [[], [], []]
    path.touch()
    assert ready(watcher) == ready(watcher) == []
    for size in (10, 20):
        path.write_bytes(bytes(size))
        assert ready(watcher) == []
    assert [ready(watcher), ready(watcher)] == [["a.tif"], []]
    (tmp_path / "a.csv").write_text("its own results")
    assert ready(watcher) == ready(watcher) == []
    (tmp_path / "a.tif.aux.xml").write_text("a sidecar that came late")
    assert [ready(watcher), ready(watcher)] == [[], ["a.tif"]]


def test_the_bands_of_a_landsat_product_rest_together(tmp_path):
    watcher, product = Watcher([str(tmp_path)]), "LC08_L1TP_194029_20230601_20230607_02_T1"
    for part in ("B4.TIF", "B5.TIF", "B6.TIF"):
        (tmp_path / f"{product}_{part}").write_text("pixels")
        assert ready(watcher) == []
    assert len(ready(watcher)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_a_writer_that_stalls_is_waited_for(tmp_path):
    watcher = Watcher([str(tmp_path)])
    with (tmp_path / "a.tif").open("wb", buffering=0) as file:
        file.write(b"half")
        assert ready(watcher) == ready(watcher) == ready(watcher) == []
    assert ready(watcher) == ["a.tif"]


def test_the_command_takes_scenes_as_they_arrive(toy_engine, tmp_path):
    folder = write(tmp_path / "in/a.tif", toy.scene()).parent
    (folder / "bad.tif").write_text("no")
    options = "--watch", "--json", "--mask", "--table", tmp_path / "all.csv", "--engine", toy_engine
    command = [sys.executable, "-m", "shipdet_engine", "infer", folder, "-o", folder, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            lines = [json.loads(process.stdout.readline()) for _ in range(2)]
            write(folder / "bad.tif", toy.scene(seed=1))
            lines.append(json.loads(process.stdout.readline()))
        finally:
            process.send_signal(signal.SIGTERM)
        rest, complaints = process.communicate()
    assert (process.returncode, rest, complaints.count(b"\n")) == (130, b"", 2)
    assert [(os.path.relpath(line["scene"], folder), line["status"]) for line in lines] == [
        ("a.tif", "done"),
        ("bad.tif", "failed"),
        ("bad.tif", "done"),
    ]
    assert len(table(tmp_path / "all.csv")) >= lines[0]["ships"] > 0


def test_json_has_a_line_for_each_scene_and_nothing_else(toy_engine, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.tif", toy.scene())
    (tmp_path / "none").mkdir()
    for status in ("done", "skipped"):
        assert infer(toy_engine, "a.tif", "b.tif", "none", "--json", "--table", "all.csv") == 1
        none, a, b = map(json.loads, capfd.readouterr().out.splitlines())
        assert (a["status"], a["ships"]) == (status, len(table(tmp_path / a["outputs"]["csv"])))
        assert a["outputs"]["run.json"] == "a.run.json" and a["error"] is None
        assert (b["scene"], b["status"], b["error"]) == ("b.tif", "failed", "b.tif: no such file")
        assert (none["scene"], none["status"]) == ("none", "failed")


def test_only_a_folder_can_be_watched(toy_engine, tmp_path, capfd):
    assert infer(toy_engine, tmp_path / "absent", "-o", tmp_path, "--watch") == 1
    assert "absent: only a folder can be watched" in capfd.readouterr().err
