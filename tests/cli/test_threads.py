"""--threads, and the limits that hold without it."""

import os

import pytest
import rasterio
import threadpoolctl
import toy
from rasters import infer, write

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.engine.backends.openvino import settings
from shipdet_engine.kernels import device
from shipdet_engine.scene.opening import gdal_settings


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    with threadpoolctl.threadpool_limits(None), monkeypatch.context() as patch:
        patch.setattr(device, "cpu_quota", lambda: None)
        yield


@pytest.mark.parametrize(
    ("asked", "quota", "cores"),
    [("", None, 8), ("3", None, 3), ("4,2", 6, 4), ("4", 2, 2), ("99", None, 8), ("0", 5, 5)],
)
def test_the_tightest_limit_counts(eight_cores, monkeypatch, asked, quota, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    with monkeypatch.context() as patch:
        patch.setattr(device, "cpu_quota", lambda: quota)
        assert device.core_count() == cores


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/1f",
            {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_is_read(tmp_path, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert device.cpu_quota(tmp_path) == cores


def test_threads_reaches_every_pool(eight_cores, toy_engine, tmp_path):
    scene = write(tmp_path / "a.tif", toy.scene())
    assert infer(toy_engine, scene, "-o", tmp_path, "--threads", 1) == 0
    with gdal_settings():
        assert str(rasterio.env.getenv()["GDAL_NUM_THREADS"]) == "1"
    assert device.core_count() == settings(1)["INFERENCE_NUM_THREADS"] == 1
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    Detector(toy_engine, threads=3)
    assert device.core_count() == 3
    with pytest.raises(ShipdetError, match="threads 0"):
        Detector(toy_engine, threads=0)
