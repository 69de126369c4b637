"""What a screened run asks of a GPU, counted on the stand-ins."""

import pytest
import toy

from shipdet_engine import Detector


def test_three_plans_full_batches_and_only_counts_come_back(fake_gpu, tmp_path):
    engine = toy.write_screened(tmp_path / "engine", tile=512, window=112)
    detector, pixels = Detector(engine, batch=1, fast=True), toy.scene(3900, 512, 60)
    detector.detect(pixels[:600])
    fake_gpu.downloaded = fake_gpu.counts["graph launches"] = 0
    found = detector.detect(pixels)
    toy.assert_ships_are(found.ships, pixels > 128)
    assert fake_gpu.counts["builds"] == 3

    # Eight strips of one tile make two pools, each with one run of the scout.
    screen, runs = found.record["screen"], fake_gpu.counts["graph launches"] - 2
    assert screen["windows"] <= 16 * runs < screen["windows"] + 2 * 16
    assert screen["share_computed"] == pytest.approx(16 * runs * (112 / 512) ** 2 / 8, abs=1e-5)
    assert fake_gpu.downloaded - 96 * len(found) < 8 * 100  # a tile has 1024 cells


def test_a_tile_that_runs_whole_counts_as_one_whatever_its_pool(fake_gpu, tmp_path):
    pixels = toy.scene(128, 400, 0)
    pixels[::9, ::9] = 255
    found = Detector(toy.write_screened(tmp_path / "engine"), fast=True).detect(pixels)
    assert found.record["screen"]["share_computed"] == 1
