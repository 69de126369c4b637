import importlib.util
import os
import sys
from pathlib import Path

import pytest
import standins
import toy

import shipdet_engine
from shipdet_engine.kernels.cuda import Gpu, why_no_gpu
from shipdet_engine.kernels.device import Host

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SHIPDET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIPDET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    """Real scenes, which are not part of the repository: see docs/development.md."""
    if not (folder := os.environ.get("SHIPDET_TEST_DATA")):
        pytest.skip("no real scenes: set SHIPDET_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def toy_engine(tmp_path_factory):
    return toy.write_engine(tmp_path_factory.mktemp("engines") / "toy")


@pytest.fixture(scope="session")
def detector(toy_engine):
    return shipdet_engine.Detector(toy_engine)


@pytest.fixture
def fake_gpu(monkeypatch, empty_cache):
    """CuPy and TensorRT are the stand-ins. The test gets the machine that they pretend to be."""
    for name in standins.BACKEND_MODULES:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield standins.install(monkeypatch)
    for name in standins.BACKEND_MODULES:
        sys.modules.pop(name, None)


@pytest.fixture
def real_gpu():
    if cause := why_no_gpu():
        pytest.skip(cause)


@pytest.fixture(
    params=[
        "one thread",
        "seven threads",
        "three threads backwards",
        "stand-in GPU",
        pytest.param("GPU", marks=pytest.mark.gpu),
    ]
)
def device(request):
    """The test runs inside one of the device's streams."""
    hosts = {"one thread": (1,), "seven threads": (7,), "three threads backwards": (3, True)}
    if request.param in hosts:
        chosen = Host(*hosts[request.param])
    else:
        request.getfixturevalue("real_gpu" if request.param == "GPU" else "fake_gpu")
        chosen = Gpu()
    with chosen.finishing(chosen.new_stream()):
        yield chosen


def pytest_ignore_collect(collection_path):
    """A GPU machine may lack GDAL, and a light install PyTorch."""
    needs = dict.fromkeys(
        ("archive", "bench", "cli", "data", "results", "scene", "stored"), "rasterio"
    )
    needs |= dict.fromkeys(("bundled", "calib", "export", "models", "train"), "torch")
    if collection_path.parent == ROOT / "tests" and collection_path.name in needs:
        return importlib.util.find_spec(needs[collection_path.name]) is None or None
    return None
