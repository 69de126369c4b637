"""Many scenes, reruns, and runs that are cut short."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import toy
from rasters import infer, table, vrt, write

from shipdet_engine.archive import local, scene_run
from shipdet_engine.engine.loader import GraphLoader


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_results(folder, stem, seed):
    rows = table(folder / f"{stem}.csv")
    assert sum(int(row["area_px"]) for row in rows) == (toy.scene(seed=seed) > 128).sum()


def test_a_folder_with_shared_stems_and_a_bad_scene(toy_engine, tmp_path, capfd, monkeypatch):
    loads, load = [], GraphLoader.load
    monkeypatch.setattr(GraphLoader, "load", lambda *arguments: loads.append(1) or load(*arguments))
    for seed, name in enumerate(["a/B08.tif", "b/B08.TIF", "x/a/B08.tif", "c.tif"]):
        write(tmp_path / "in" / name, toy.scene(seed=seed))
    write(tmp_path / "in/d.bsq", toy.scene(seed=4), "ENVI")
    (tmp_path / "in/bad.tif").write_text("no")
    (tmp_path / "in/._c.tif").write_text("a Mac's resource fork")
    out = tmp_path / "in/results"
    for states in ("5 done, 0 skipped", "0 done, 5 skipped"):
        assert (
            infer(
                toy_engine, tmp_path / "in", tmp_path / "in/c.tif", "-o", out, "--mask", "--chips"
            )
            == 1
        )
        said = capfd.readouterr()
        assert said.out.endswith(f"6 scenes: {states}, 1 failed\n") and "bad.tif" in said.err
    [third] = out.glob("B08-*.csv")
    for seed, stem in enumerate(["a_B08", "b_B08", third.stem, "c", "d"]):
        assert_results(out, stem, seed)
    assert len(loads) == 1


def test_scenes_of_separate_runs_never_overwrite_each_other(toy_engine, tmp_path):
    scenes = [
        write(tmp_path / name / "B08.tif", toy.scene(seed=seed)) for seed, name in enumerate("ab")
    ]
    for chosen in ([scenes[0]], [scenes[1]], scenes[::-1]):
        assert infer(toy_engine, *chosen, "-o", tmp_path / "out", "--force") == 0
    assert len(names(tmp_path / "out")) == 6
    assert_results(tmp_path / "out", "B08", 0)
    assert_results(tmp_path / "out", "b_B08", 1)


@pytest.mark.parametrize("theirs", ["port.csv", "port.geojson", "port.mask.tif", "port.run.json"])
def test_a_users_own_file_is_never_overwritten(toy_engine, tmp_path, theirs):
    folder = tmp_path / "day1"
    scene = write(folder / "port.tif", toy.scene())
    (folder / theirs).write_text("mine")
    for extra in ([], ["--mask"], ["--threshold", "0.6"]):
        assert infer(toy_engine, scene, "-o", folder, *extra) == 0
    assert (folder / theirs).read_text() == "mine"


def test_a_rerun_redoes_only_what_changed(toy_engine, tmp_path, capfd):
    write(tmp_path / "source.tif", toy.scene())
    vrt(tmp_path / "inner.vrt", "source.tif", (150, 210))
    scene, out = vrt(tmp_path / "a.vrt", "inner.vrt", (150, 210)), tmp_path / "out"

    def redone(*arguments, engine=toy_engine):
        assert infer(engine, scene, "-o", out, *arguments) == 0
        return "finished earlier" not in capfd.readouterr().out

    assert [redone(), redone(), redone("--force")] == [True, False, True]
    assert [redone("--mask"), redone("--logits"), redone("--mask"), redone()] == [
        True,
        True,
        False,
        False,
    ]
    assert [redone("--threshold", "0.9"), redone("--threshold", "0.9"), redone()] == [
        True,
        False,
        True,
    ]
    assert names(out) == ["a.csv", "a.run.json"], "the rasters of other settings are gone"
    write(tmp_path / "source.tif", toy.scene(seed=1))
    assert redone()
    (out / "a.csv").unlink()
    assert redone()
    assert_results(out, "a", 1)
    assert redone(engine=toy.write_engine(tmp_path / "other", tile=96))


def test_a_fast_result_does_not_stand_for_a_usual_one(tmp_path, capfd):
    engine, scene = toy.write_screened(tmp_path / "toy"), write(tmp_path / "a.tif", toy.scene())
    for arguments, redone in ((["--fast"], True), (["--fast"], False), ([], True)):
        assert infer(engine, scene, "-o", tmp_path, "--backend=openvino", *arguments) == 0
        assert ("finished earlier" not in capfd.readouterr().out) == redone


def test_the_next_scene_is_read_while_one_runs(toy_engine, tmp_path, monkeypatch):
    both = threading.Barrier(2, timeout=30)

    def find_together(*arguments, find=scene_run.find_ships):
        both.wait()
        return find(*arguments)

    monkeypatch.setattr(local, "core_count", lambda: 2)
    monkeypatch.setattr(scene_run, "find_ships", find_together)
    scenes = [write(tmp_path / f"{seed}.tif", toy.scene(seed=seed)) for seed in range(6)]
    assert infer(toy_engine, *scenes, "-o", tmp_path) == 0
    for seed in range(6):
        assert_results(tmp_path, seed, seed)


def command(engine, scene, out, *more):
    return [
        sys.executable,
        "-m",
        "shipdet_engine",
        "infer",
        scene,
        "--engine",
        engine,
        "-o",
        out,
        *more,
    ]


@pytest.mark.parametrize(
    ("how", "others"), [(signal.SIGINT, 5), (signal.SIGTERM, 0), (signal.SIGKILL, 0)]
)
def test_a_run_that_is_stopped_leaves_nothing_finished(toy_engine, tmp_path, how, others):
    scene, out = (
        write(tmp_path / "a.tif", np.zeros((9000, 9000), np.uint8), compress="lzw"),
        tmp_path / "out",
    )
    for other in range(others):
        shutil.copy(scene, tmp_path / f"b{other}.tif")
    process = subprocess.Popen(
        command(toy_engine, tmp_path, out, "--mask"),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(out.glob(".a.partial/mask.tif")):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(how)
    said = process.communicate()[1]
    if how == signal.SIGKILL:
        assert names(out) == [".a.lock", ".a.partial"]
    else:
        assert (process.returncode, said, names(out)) == (130, b"shipdet-engine: interrupted\n", [])
    assert infer(toy_engine, write(scene, toy.scene()), "-o", out) == 0
    assert names(out) == ["a.csv", "a.geojson", "a.run.json"]


@pytest.mark.parametrize(
    ("extra", "room"), [("--force", 1000), ("--logits", 20_000), ("--logits", 200_000)]
)
def test_a_full_disk_keeps_the_earlier_results(toy_engine, tmp_path, extra, room):
    scene, out = write(tmp_path / "a.tif", toy.scene(600, 600)), tmp_path / "out"
    assert infer(toy_engine, scene, "-o", out) == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    result = subprocess.run(
        command(toy_engine, scene, out, extra),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith(f"shipdet-engine: {out}: cannot write the results of")
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_cluster_survives_a_killed_worker(toy_engine, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    for seed in range(10):
        write(tmp_path / f"in/{seed}/B08.tif", np.pad(toy.scene(seed=seed), (0, 700)))
    (tmp_path / "in/bad.tif").write_text("no")
    private = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **private) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        arguments = command(toy_engine, "in", "out", "--scheduler", cluster.scheduler_address)
        process = subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        first = process.stdout.readline()
        os.kill(victim, signal.SIGKILL)
        assert len(list(tmp_path.glob("out/*.run.json"))) < 10, "it died midway"
        said, complaints = process.communicate(timeout=120)
    assert process.returncode == 1 and "bad.tif" in complaints
    assert " ships in " in first and said.endswith(" 1 failed\n")
    for seed in range(10):
        assert_results(tmp_path / "out", f"{seed}_B08", seed)
        assert json.loads((tmp_path / f"out/{seed}_B08.run.json").read_text())["counts"]["ships"]


def test_odd_files_do_not_stop_an_archive(toy_engine, tmp_path, capfd):
    folder, pixels = tmp_path / "in", toy.scene()
    header = write(folder / "latin.img", pixels, "ENVI").with_suffix(".hdr")
    text = header.read_bytes().replace(b"Band 1", b"0.8 \xb5m")
    header.write_bytes(text.replace(b"header offset = 0", b"header offset = 0.0"))
    write(
        folder / "old.tif",
        pixels,
        edit=lambda f: f.update_tags(SENSING_TIME="0001-01-01T00:00:00+09:00"),
    )
    write(
        folder / "rpc.png", pixels, "PNG", lambda f: f.update_tags(ns="RPC", LINE_OFF="1"), place={}
    )
    (folder / "loop.tif").symlink_to("loop.tif")
    (folder / "sjis.vrt").write_text('<?xml version="1.0" encoding="Shift_JIS"?><VRTDataset/>')
    assert infer(toy_engine, folder, "-o", tmp_path / "out") == 1
    assert capfd.readouterr().out.endswith("3 done, 0 skipped, 2 failed\n")
    for stem in ("latin", "old", "rpc"):
        assert_results(tmp_path / "out", stem, 0)
