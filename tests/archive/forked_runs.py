"""The trials of test_kills.py. Each run is forked from this process, which has run a scene already.

A run is killed just before its Nth change to the output folder, so that a seed names the moment.
"""

import csv
import gc
import io
import json
import os
import random
import re
import signal
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import rasterio
from rasters import infer, write

from shipdet_engine.archive.local import run_locally
from shipdet_engine.archive.naming import name_scenes
from shipdet_engine.archive.scene_run import Request
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.format.folder import Engine
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.settings import Settings

CHANGES = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock"}
SHIPS_AT = {"0.5": 4, "0.9": 3, "0.99": 2}  # by threshold
EXTRAS = ("--mask", "--chips", "--report", "--downlink=2000")


def pixels():
    sea = np.full((60, 60), 20, np.uint8)
    sea[10, 5:8], sea[20, 5:8], sea[30, 5:8], sea[40, 5:8] = 140, 180, 230, 250
    return sea


def warm_up(engine, folder):
    """On one thread, which leaves no pool behind for a child to wait on."""
    arguments = write(folder / "a.tif", pixels()), "-o", folder, "--backend=openvino", "--threads=1"
    with redirect_stdout(io.StringIO()):
        assert infer(engine, *arguments, *EXTRAS) == 0
    gc.collect()
    gc.freeze()


def start(work, kill_at=0):
    if child := os.fork():
        return child
    changes = 0

    def count(event, details):
        nonlocal changes
        reads = event == "open" and not details[2] & (os.O_WRONLY | os.O_RDWR)
        if event in CHANGES and not reads:
            changes += 1
            if changes == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(count)
        os._exit(work())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(70)


def command(engine, arguments, log=os.devnull):
    with Path(log).open("w") as said, redirect_stdout(said):
        return infer(engine, *arguments, "--backend=openvino", "--threads=2")


def one_scene(engine, scene, request):
    """What the command does once it has parsed its options, which would double the cost."""
    scenes = name_scenes([Origin.of(scene)], request.folder)
    [outcome] = run_locally(LoadedEngine(engine, "openvino"), request, scenes)
    assert not outcome.error, outcome.error
    return 0


def finish(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def assert_true_records(out, stems, theirs):
    """Returns how many there are."""
    assert all(path.read_text() == "mine" for path in theirs)
    records = sorted(out.glob("*.run.json"))
    assert {path.name.split(".")[0] for path in out.glob("[!.]*")} <= {*stems, "notes"}
    for path in records:
        record, stem = json.loads(path.read_text()), path.name.split(".")[0]
        ships, files = SHIPS_AT[str(record["threshold"])], record["outputs"]
        beside = {each.name for each in out.glob(f"{stem}.*") if each.is_file()} - {path.name}
        assert beside == {name for kind, name in files.items() if kind != "chips"}
        chips = {each.name for each in out.glob(f"{stem}.chips/*") if each not in theirs}
        assert chips == {f"{n + 1}.tif" for n in range(ships * ("chips" in files))}
        counts = [record["counts"]["ships"]]
        counts += [len(list(csv.DictReader(io.StringIO((out / files["csv"]).read_text()))))]
        if "geojson" in files:
            counts += [len(json.loads((out / files["geojson"]).read_text())["features"])]
        if "mask.tif" in files:
            with rasterio.open(out / files["mask.tif"]) as mask:
                counts += [mask.read(1).astype(bool).sum() / 3]
        if "html" in files:
            page = (out / files["html"]).read_text()
            counts += [int(re.search(r'"counts": ?\{"ships": ?(\d+)', page)[1])]
        if "downlink.zip" in files:
            counts += [
                int(re.search(rb"of (\d+) ships", (out / files["downlink.zip"]).read_bytes())[1])
            ]
        assert set(counts) == {ships}
    return len(records)


def users_files(out, stem):
    (out / f"{stem}.chips").mkdir(exist_ok=True)
    theirs = [out / "notes.csv", out / f"{stem}.chips/notes.txt", out / f"{stem}.chips/9.tif"]
    for path in theirs:
        path.write_text("mine")
    return theirs


def kills(engine, folder):
    scene, out, rng = folder / "a.npy", folder / "out", random.Random(0)
    np.save(scene, pixels())
    out.mkdir()
    run = partial(one_scene, Engine(Path(engine)), scene)
    assert finish(start(partial(run, Request(out, Settings(), ("chips",))))) == 0
    theirs, facts = users_files(out, "a"), {"kills": 0, "while publishing": 0}
    while facts["kills"] < 200:
        settings = Settings(threshold=float(rng.choice(list(SHIPS_AT))))
        extras = tuple(rng.sample(["mask.tif", "chips", "html"], rng.randrange(3)))
        request = Request(out, settings, extras, rng.random() < 0.8, rng.choice([None, None, 999]))
        status = finish(start(partial(run, request), kill_at=rng.randrange(1, 40)))
        assert status in (0, -signal.SIGKILL)
        finished = assert_true_records(out, ["a"], theirs)
        if status:
            facts["kills"] += 1
            facts["while publishing"] += not finished
        else:
            assert finished and not list(out.glob(".*"))
    assert finish(start(partial(run, Request(out, Settings())))) == 0
    assert assert_true_records(out, ["a"], theirs) and not list(out.glob(".*"))
    return facts


def four_at_once(engine, folder):
    stems, out = [f"{n}_a" for n in range(12)], folder / "out"
    for n in range(len(stems)):
        write(folder / f"in/{n}/a.tif", pixels())
    archive, logs = [folder / "in", "-o", out, "--chips"], [folder / f"{n}.log" for n in range(4)]
    runs = [start(partial(command, engine, [*archive, "--json"], log)) for log in logs]
    assert list(map(finish, runs)) == [0] * 4
    done = [log.read_text().count('"status": "done"') for log in logs]
    theirs = users_files(out, stems[0])

    # Now they disagree, and each replaces what the others wrote.
    wishes = zip([*SHIPS_AT, "0.5"], EXTRAS, strict=True)
    runs = [start(partial(command, engine, [*archive, "--threshold", *w])) for w in wishes]
    assert list(map(finish, runs)) == [0] * 4
    assert assert_true_records(out, stems, theirs) == len(stems) and not list(out.glob(".*"))
    return {"scenes": len(stems), "done": sum(done), "runs that worked": sum(map(bool, done))}


if __name__ == "__main__":
    warm_up(sys.argv[2], Path(sys.argv[3], "warm"))
    trial = {"kills": kills, "four_at_once": four_at_once}[sys.argv[1]]
    print(json.dumps(trial(sys.argv[2], Path(sys.argv[3]))))
