import numpy as np
import pytest
import toy
from rasters import infer, write

SEA = np.random.default_rng(0).normal(1000, 4, (60, 60)).astype(np.float32)
RIMMED = np.pad(SEA[4:], ((4, 0), (0, 0)), constant_values=-9999)


@pytest.mark.parametrize(
    ("pixels", "options", "said"),
    [
        (SEA * np.nan, [], "NOTHING SEARCHED: every pixel is nodata"),
        (SEA * 0, [], "NOTHING SEARCHED: every pixel is nodata, pixels of 0 taken for fill"),
        (SEA, ["--bbox", 1, 1, 2, 2], "NOTHING SEARCHED: --bbox misses the scene"),
        (toy.scene(60, 60, 3), ["--min-area", 999], ", 3 more removed by filters"),
        (RIMMED, [], "-9999 taken for fill"),
        (RIMMED, ["--nodata", -9999], "-9999 taken for fill"),
        (SEA, ["--resample", 20], "10 m pixels resampled to 20 m"),
    ],
)
def test_no_ships_comes_with_its_reason(toy_engine, tmp_path, capfd, pixels, options, said):
    assert infer(toy_engine, write(tmp_path / "a.tif", pixels), "-o", tmp_path, *options) == 0
    line = capfd.readouterr().out
    assert ": 0 ships" in line and said in line and ("NOTHING" in line) == ("NOTHING" in said)
