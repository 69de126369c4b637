"""The GPU path's own Python, end to end, against the stand-ins."""

import numpy as np
import pytest
import standins
import toy

from shipdet_engine import Detector, ShipdetError
from shipdet_engine.kernels import cuda


@pytest.fixture(autouse=True)
def small_staging(fake_gpu, monkeypatch):
    monkeypatch.setattr(cuda, "STAGING_BYTES", 3000)  # so that both pinned buffers are reused


def assert_works(detector, pixels=None):
    pixels = toy.scene(ships=30) if pixels is None else pixels
    found = detector.detect(pixels)
    toy.assert_ships_are(found.ships, pixels > 128, toy.logits_of(pixels))
    return found.record


def test_a_gpu_defaults_to_tensorrt_in_fp16_as_a_cuda_graph(fake_gpu, toy_engine):
    record = assert_works(Detector(toy_engine, batch=1))
    assert (record["backend"], record["precision"]) == ("tensorrt", "fp16")
    assert fake_gpu.counts["graph launches"] > record["counts"]["tiles"]


@pytest.mark.parametrize("batch", [1, 3, 7, 64])
def test_any_batch_gives_the_cpus_ships(toy_engine, batch):
    pixels = np.ma.masked_equal(toy.scene(ships=60).astype(np.uint16) * 100, 1500)
    pixels[:70, :100] = np.ma.masked
    cpu = Detector(toy_engine, pytest.importorskip("openvino").__name__)
    expected = cpu.detect(pixels, logits=True, range=(0, 25_500))
    found = Detector(toy_engine, precision="fp32", batch=batch).detect(
        pixels, logits=True, range=(0, 25_500)
    )
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-5)
    for column in ("row", "col", "area_px", "at_edge", "score"):
        np.testing.assert_allclose(found.ships[column], expected.ships[column], atol=1e-6)


def test_pixels_go_up_once_and_only_blobs_come_back(fake_gpu, toy_engine):
    detector, pixels = Detector(toy_engine, batch=2), toy.scene(300, 300)
    assert_works(detector)
    fake_gpu.uploaded = fake_gpu.downloaded = 0
    counts = assert_works(detector, pixels)["counts"]
    assert fake_gpu.uploaded == pixels.nbytes + (4 * 5 * 5 + 4 * 4) * counts["tiles"]  # levels
    assert fake_gpu.downloaded == 96 * counts["ships"] + 16 * counts["tiles"] // 2 + 16


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_array_on_the_gpu_stays_there(fake_gpu, toy_engine, dtype):
    class Foreign:
        """As PyTorch and PyCUDA give one: just the interface, and its work perhaps unfinished."""

        with standins.cupy.cuda.Stream(non_blocking=True) as producer:
            __cuda_array_interface__ = {
                "array": standins.cupy._wrap(toy.scene(300, 300).astype(dtype))
            }

    detector = Detector(toy_engine, batch=2)
    assert_works(detector)
    fake_gpu.uploaded = fake_gpu.downloaded = 0
    found = detector.detect(Foreign(), range=(0, 255))
    toy.assert_ships_are(found.ships, toy.scene(300, 300) > 128)
    # Deep pixels are measured: each cell of 1024 bytes sends statistics and at most two surveys.
    statistics = (48 + 2 * 40) * 4 * 4 * found.record["counts"]["tiles"] * (dtype != np.uint8)
    assert fake_gpu.uploaded + fake_gpu.downloaded - statistics < 300 * 300 / 5


def test_the_batch_is_measured_once(fake_gpu, toy_engine):
    fake_gpu.seconds_per_run = 0.05  # the same at any batch, so the largest is the fastest
    assert assert_works(Detector(toy_engine))["batch"] == 8
    assert assert_works(Detector(toy_engine))["batch"] == 8
    assert (fake_gpu.counts["builds"], fake_gpu.counts["builds with timings"]) == (4, 3)


def test_the_batch_stays_within_free_memory(fake_gpu, toy_engine):
    fake_gpu.seconds_per_run, fake_gpu.context_bytes_per_tile = 0.05, 1 << 30
    for gigabytes, batch, builds in ((5, 2, 3), (6, 2, 3), (20, 8, 7)):
        fake_gpu.free_bytes = gigabytes << 30
        assert (assert_works(Detector(toy_engine))["batch"], fake_gpu.counts["builds"]) == (
            batch,
            builds,
        )


def test_a_jetsons_page_cache_counts_as_free(fake_gpu, toy_engine):
    fake_gpu.integrated, fake_gpu.free_bytes = True, 0
    assert assert_works(Detector(toy_engine, batch=4))["batch"] == 4


def test_a_larger_batch_that_fails_to_build_is_passed_over(fake_gpu, toy_engine, monkeypatch):
    def spoil_later_builds(seconds):
        fake_gpu.build_error = "no tactic"

    monkeypatch.setattr(standins.tensorrt._time, "sleep", spoil_later_builds)
    assert assert_works(Detector(toy_engine))["batch"] == 1


def test_running_out_of_memory_in_a_scene_is_one_line(toy_engine, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError("Out of memory allocating 13,440 bytes")

    detector = Detector(toy_engine, batch=1)
    assert_works(detector)
    monkeypatch.setattr(standins.cupy, "empty", exhausted)
    with pytest.raises(ShipdetError, match=r"array: out of memory .*13,440 bytes.* --batch"):
        assert_works(detector)


def test_a_broken_gpu_stack_is_an_error_by_name_and_passed_over_by_default(toy_engine, monkeypatch):
    def without_nvrtc(**options):
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(standins.cupy, "RawModule", without_nvrtc)
    with pytest.raises(ShipdetError, match="tensorrt backend cannot start: Failure finding"):
        Detector(toy_engine, "tensorrt")
    assert assert_works(Detector(toy_engine))["backend"] != "tensorrt"


def test_a_crowded_gpu_lowers_the_batch_for_that_run_only(fake_gpu, toy_engine):
    assert assert_works(Detector(toy_engine, batch=8))["batch"] == 8
    fake_gpu.free_bytes = 1 << 20
    assert assert_works(Detector(toy_engine, batch=8))["batch"] == 1
    fake_gpu.free_bytes = 1 << 30
    assert assert_works(Detector(toy_engine, batch=8))["batch"] == 8


def test_a_full_gpu_says_what_is_needed(fake_gpu, toy_engine):
    fake_gpu.context_bytes_per_tile, fake_gpu.free_bytes = 300 << 20, 100 << 20
    with pytest.raises(ShipdetError, match="needs 300 MiB of GPU memory, and 100 MiB are free"):
        assert_works(Detector(toy_engine))


@pytest.mark.parametrize("change", [{"name": "Another GPU"}, {"plan_format": 2}])
def test_a_plan_from_elsewhere_is_rebuilt(fake_gpu, toy_engine, change):
    assert_works(Detector(toy_engine, batch=1))
    vars(fake_gpu).update(change)
    for _ in range(2):
        assert_works(Detector(toy_engine, batch=1))
    assert fake_gpu.counts["builds"] == 2


def test_a_foreign_timing_cache_is_dropped(fake_gpu, toy_engine, empty_cache):
    assert_works(Detector(toy_engine, batch=1))
    [timings] = empty_cache.glob("plans/*.timings")
    timings.write_bytes(b"from another GPU")
    assert_works(Detector(toy_engine, batch=2))
    assert fake_gpu.counts["builds with timings"] == 0


@pytest.mark.parametrize("wrong_by", [0.5, np.nan])
def test_a_wrong_plan_is_neither_used_nor_kept(fake_gpu, toy_engine, empty_cache, wrong_by):
    fake_gpu.wrong_by = wrong_by
    with pytest.raises(ShipdetError, match=r"recorded answer .* try --precision fp32"):
        assert_works(Detector(toy_engine))
    assert not list(empty_cache.glob("plans/*.plan"))


def test_an_overflow_in_a_scene_is_an_error_not_an_empty_sea(fake_gpu, toy_engine):
    detector = Detector(toy_engine, batch=1)
    assert_works(detector)
    fake_gpu.wrong_by = np.nan
    with pytest.raises(ShipdetError, match="the network overflowed"):
        assert_works(detector)


def test_a_failed_capture_falls_back_to_plain_launches(fake_gpu, toy_engine):
    fake_gpu.can_capture = False
    assert_works(Detector(toy_engine, batch=1))
    assert fake_gpu.counts["graph launches"] == 0


def test_a_failed_build_gives_tensorrts_own_cause(fake_gpu, toy_engine):
    fake_gpu.build_error = "no tactic\nfor this layer"
    with pytest.raises(ShipdetError, match="failed to build a plan: no tactic for this layer"):
        assert_works(Detector(toy_engine))


def test_the_stand_in_notices_a_stream_that_was_not_waited_for():
    first, second = (standins.cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with first:
        array = standins.cupy.zeros(3)
    with second, pytest.raises(AssertionError, match="race"):
        array.sum()
