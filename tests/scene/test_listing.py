"""Nothing in a folder that could be a scene is passed over without a line."""

import zipfile

import pytest

from shipdet_engine import ShipdetError
from shipdet_engine.scene.listing import find_scenes
from shipdet_engine.scene.scene import open_scene


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_linked_folders_are_followed_once(tmp_path):
    touch(tmp_path, "in/a.tif", "elsewhere/b.tif")
    for link, target in {"in/x": "elsewhere", "in/y": "elsewhere", "elsewhere/back": "in"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "in/unmounted").symlink_to(tmp_path / "gone")
    scenes, [fault] = find_scenes([tmp_path / "in"])
    assert [scene.path for scene in scenes] == [tmp_path / "in/a.tif", tmp_path / "in/x/b.tif"]
    assert str(fault) == f"{tmp_path}/in/unmounted: the link leads nowhere"


def test_other_formats_are_reported_and_notes_and_results_are_not(tmp_path):
    touch(tmp_path, "a.nc", "b.img", "c.img", "c.hdr", "d.7z", "notes.txt", "c.csv", "._c.tif")
    touch(tmp_path, "c.run.json", "c.mask.tif", ".killed.partial/scene", "killed.chips/1.tif")
    scenes, faults = find_scenes([tmp_path])
    assert [scene.name for scene in scenes] == ["c.img"]
    assert [str(fault).partition(": this format")[0] for fault in faults] == [
        str(tmp_path / name) for name in ("a.nc", "b.img", "d.7z")
    ]


def test_other_archives_and_missions_get_a_line_each(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.tif", "pixels")
    touch(tmp_path, "S1A_IW_GRDH.SAFE/measurement/vv.tiff")
    scenes, faults = find_scenes([tmp_path])
    assert len(scenes) == 2 and not faults
    for scene in scenes:
        with pytest.raises(ShipdetError, match=f"{scene.name}: not a Sentinel-2"):
            open_scene(scene)
