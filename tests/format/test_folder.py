import json
import shutil
import sys

import pytest
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.backends import open_backend


@pytest.fixture
def folder(toy_engine, tmp_path, empty_cache):
    return shutil.copytree(toy_engine, tmp_path / "copied")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_copied_folder_runs_and_is_never_written_to(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    toy.assert_ships_are(Detector(folder).detect(toy.scene()).ships, toy.scene() > 128)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "not an engine folder"),
        (lambda f: (f / "manifest.json").write_text("{"), "not a valid manifest"),
        (lambda f: (f / "manifest.json").write_text("[]"), "not a valid manifest"),
        (lambda f: edit(f, lambda m: m.pop("tile")), "the entry 'tile' is missing"),
        (lambda f: edit(f, lambda m: m.update(format_version=9)), "format 9 needs a newer"),
        (lambda f: edit(f, lambda m: m.update(threshold=5)), "out of range"),
        (lambda f: edit(f, lambda m: m["graphs"][0].update(file="../x")), "outside the folder"),
        (lambda f: edit(f, lambda m: m["graphs"].clear()), "no .*fp32 graph"),
        (lambda f: [p.unlink() for p in f.glob("*.onnx")], r"\.onnx: No such file"),
        (lambda f: [p.write_bytes(b"x") for p in f.glob("*.onnx")], "does not match its hash"),
        (
            lambda f: toy.write_engine(f, network=lambda writer: toy.one_convolution(writer, 2.5)),
            "does not give the recorded answer",
        ),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(ShipdetError, match=message) as raised:
        Detector(folder).detect(toy.scene())
    assert str(folder) in str(raised.value)


def test_a_damaged_plan_is_rebuilt(folder, empty_cache):
    Detector(folder).detect(toy.scene())
    plan = max(empty_cache.glob("plans/*.plan"), key=lambda path: path.stat().st_size)
    damaged = plan.read_bytes()[:-40] + bytes(range(40))
    plan.write_bytes(damaged)
    toy.assert_ships_are(Detector(folder).detect(toy.scene()).ships, toy.scene() > 128)
    assert plan.read_bytes() != damaged


def test_a_graph_runs_only_on_its_permitted_backends(folder):
    pytest.importorskip("openvino")
    with pytest.raises(ShipdetError, match="no fp16 graph for openvino; it has fp32"):
        Detector(folder, "openvino", "fp16")


@pytest.mark.parametrize("name", ["tensorrt", "openvino", "torch"])
def test_a_named_backend_is_never_replaced(monkeypatch, name):
    monkeypatch.delitem(sys.modules, f"shipdet_engine.engine.backends.{name}", raising=False)
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ShipdetError, match=f"the {name} backend"):
        open_backend(name)


def test_an_unusable_cache_says_what_to_set(folder, monkeypatch, caplog):
    monkeypatch.setenv("SHIPDET_CACHE", str(folder / "manifest.json"))
    assert len(Detector(folder, "openvino").detect(toy.scene(ships=3))) == 3
    assert "set SHIPDET_CACHE" in caplog.text
