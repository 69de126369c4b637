"""Archives that move, and users' files among the results."""

import json
import shutil

import pytest
import toy
from rasters import infer, table, write

from shipdet_engine.archive import naming
from shipdet_engine.scene.origin import Origin
from shipdet_engine.storage import sha256

SCENES = ["B08.tif", "a/B08.tif", "x/a/B08.tif", "c.tif"]  # so every kind of name is used


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("move", "ending"),
    [
        (shutil.move, "0 done, 4 skipped"),
        (shutil.copytree, "0 done, 4 skipped"),
        (lambda *ends: shutil.copytree(*ends, copy_function=shutil.copy), "4 done, 0 skipped"),
    ],
    ids=["moved", "copied", "copied with new times"],
)
def test_an_archive_keeps_its_results_wherever_it_goes(toy_engine, tmp_path, capfd, move, ending):
    old, new = tmp_path / "old", tmp_path / "new"
    for seed, name in enumerate(SCENES):
        write(old / name, toy.scene(60, 60, seed=seed))
    assert infer(toy_engine, old, "-o", old / "out") == 0
    before = names(old / "out")
    move(old, new)
    assert infer(toy_engine, new, "-o", new / "out") == 0
    assert ending in capfd.readouterr().out.splitlines()[-1] and names(new / "out") == before
    paths = {json.loads(each.read_text())["scene"]["path"] for each in new.glob("out/*.run.json")}
    assert paths == {str(new / name) for name in SCENES}


def test_scenes_whose_short_hashes_collide_get_names_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "sha256", lambda data: "0" * 8 + sha256(data))
    named = naming.name_scenes([Origin(f"{n}/R10m/B08.tif") for n in range(4)], tmp_path)
    assert len({scene.new_stems[0] for scene in named}) == 4


def test_the_results_of_a_deleted_scene_are_not_another_scenes(toy_engine, tmp_path):
    first, out = write(tmp_path / "day1/B08.tif", toy.scene()), tmp_path / "out"
    assert infer(toy_engine, first, "-o", out) == 0
    before = (out / "B08.csv").read_bytes()
    first.unlink()
    assert infer(toy_engine, write(tmp_path / "day2/B08.tif", toy.scene(seed=1)), "-o", out) == 0
    assert (out / "B08.csv").read_bytes() == before and table(out / "day2_B08.csv")


def test_a_renamed_copy_of_the_results_is_the_users(toy_engine, tmp_path):
    scene, out = write(tmp_path / "a.tif", toy.scene()), tmp_path / "out"
    assert infer(toy_engine, scene, "-o", out) == 0
    kept = {path.rename(out / f"old_{path.name}") for path in list(out.iterdir())}
    before = {path: path.read_bytes() for path in kept}
    assert infer(toy_engine, scene, "-o", out, "--threshold", 0.99) == 0
    assert {path: path.read_bytes() for path in kept} == before and table(out / "a.csv")


def test_a_users_file_among_the_chips_is_never_replaced(toy_engine, tmp_path, capfd):
    scene, out = write(tmp_path / "a.tif", toy.scene(ships=3)), tmp_path / "out"
    assert infer(toy_engine, scene, "-o", out, "--chips") == 0
    (theirs := out / "a.chips/4.tif").write_text("mine")
    assert infer(toy_engine, scene, "-o", out, "--threshold", 0.6) == 0
    assert names(out / "a.chips") == ["4.tif"]
    assert infer(toy_engine, scene, "-o", out, "--chips") == 0
    (out / "a.chips/2.tif").unlink()
    assert infer(toy_engine, scene, "-o", out, "--chips") == 0
    assert infer(toy_engine, write(scene, toy.scene(ships=9)), "-o", out, "--chips") == 1
    assert capfd.readouterr().err.startswith(f"shipdet-engine: {theirs}: a result needs this name")
    assert names(out / "a.chips") == ["1.tif", "2.tif", "3.tif", "4.tif"]
    assert theirs.read_text() == "mine" and len(table(out / "a.csv")) == 3
