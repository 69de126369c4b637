"""A cache only saves time. The toy stands in for the bundled model, which is slow to export."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import toy
from rasters import table, write

from shipdet_engine import bundled
from shipdet_engine.cli.main import main


@pytest.fixture
def run(empty_cache, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(bundled, "bundled_draft", toy.draft_of)
    scene = write(tmp_path / "a.tif", toy.scene(ships=3))

    def complaints():
        assert main(["infer", str(scene), "-o", str(tmp_path), "--force"]) == 0
        assert len(table(tmp_path / "a.csv")) == 3
        return capfd.readouterr().err.splitlines()

    return complaints


def test_a_cache_that_cannot_be_made_is_named_once(run, empty_cache):
    empty_cache.write_text("a file, which stops even root")
    [line] = run()
    assert line.startswith(f"shipdet-engine: {empty_cache}: cannot write the cache")


def test_a_full_cache_is_named_once(run, empty_cache, monkeypatch):
    def write_unless_cached(path, data, write=Path.write_bytes):
        if path.is_relative_to(empty_cache):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_unless_cached)
    [line] = run()
    assert f"{empty_cache}: cannot write the cache: No space left" in line


@pytest.mark.parametrize("name", ["dense.fp32.onnx", "answer.npz", "manifest.json"])
def test_a_cut_file_is_made_again(run, empty_cache, name):
    assert run() == []
    shutil.rmtree(empty_cache / "plans")
    [path] = empty_cache.glob(f"bundled/*/{name}")
    size = path.stat().st_size
    os.truncate(path, size // 2)
    assert run() == [] and path.stat().st_size == size
