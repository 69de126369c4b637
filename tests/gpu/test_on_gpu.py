"""These need a real GPU. With the `device` cases of the kernel tests, they are `pytest -m gpu`."""

import importlib.util

import numpy as np
import pytest
import toy

from shipdet_engine import Detector
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.scene.settings import Settings

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpu")]
BACKENDS = [name for name in ("tensorrt", "torch") if importlib.util.find_spec(name)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("precision", "batch"), [("fp32", 1), ("fp16", 3)])
def test_whole_scenes_give_scipys_ships_every_time(toy_engine, backend, precision, batch):
    detector = Detector(toy_engine, backend, precision, batch)
    assert detector._loaded.backend.device.is_gpu
    for seed in range(10):
        pixels = toy.scene(700, 900, 2000, seed)
        found = detector.detect(pixels, mask=seed % 2 == 0)
        toy.assert_ships_are(found.ships, pixels > 128, toy.logits_of(pixels))


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_on_the_gpu(toy_engine, library):
    module, pixels = pytest.importorskip(library), toy.scene(500, 500, 300)
    array = module.asarray(pixels) if library == "cupy" else module.from_numpy(pixels).cuda()
    toy.assert_ships_are(Detector(toy_engine, batch=1).detect(array).ships, pixels > 128)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_bundled_model_in_fp16_passes_the_gate(backend):
    pixels, _ = generate_scene(2000, 3000, 300, seed=5)
    half, full = (
        Detector(None, backend, precision, batch=1).detect(pixels, logits=True).logits
        for precision in ("fp16", "fp32")
    )
    assert np.isfinite(half).all()
    assert Agreement.between(half, full, 0).verdict == "passed"


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_fast_engine_passes_the_gate(backend):
    pixels, _ = generate_scene(3000, 4000, 200, seed=5)
    fast = load_engine(fast=True, backend=backend, batch=2)
    found = find_with_arrays(fast, pixels, Settings())
    full = Detector(None, backend, "fp32", batch=1).detect(pixels, logits=True).logits
    assert found.record["screen"]["dense_because"] is None
    assert Agreement.between(found.logits, full, 0).verdict == "passed"
