import numpy as np
import pytest
from scipy import ndimage
from toy import EIGHT_WAYS

from shipdet_engine.engine.grid import Grid
from shipdet_engine.kernels.blobs import measurements
from shipdet_engine.kernels.labelling import Labeller, label_runs
from shipdet_engine.kernels.selftest import check_kernels
from shipdet_engine.kernels.tiles import Stitcher, Strip

SIDE = 50


def spiral():
    mask, (row, col), (down, across) = np.zeros((SIDE, SIDE), bool), (0, 0), (0, 1)
    for length in [SIDE - 1, *np.repeat(np.arange(SIDE - 1, 0, -2), 2)]:
        for _ in range(length):
            mask[row, col] = True
            row, col = row + down, col + across
        down, across = across, -down
    return mask


def on_a_four_tile_corner():
    mask, seam = np.zeros((SIDE, SIDE), bool), Grid.over((SIDE, SIDE), 16, 2).rows[1].own_start
    mask[seam - 2 : seam + 2, seam - 1 : seam + 3] = True
    return mask


ROWS, COLS = np.indices((SIDE, SIDE))
DRAWN = {
    "empty": ROWS < 0,
    "full": ROWS >= 0,
    "checkerboard": (ROWS + COLS) % 2 == 0,
    "specks": (ROWS % 2 == 0) & (COLS % 2 == 0),
    "diagonal": ROWS == COLS,
    "antidiagonal": ROWS + COLS == SIDE - 1,
    "comb joined at the bottom": (COLS % 2 == 0) | (ROWS == SIDE - 1),
    "row ends that must not wrap": (COLS == 0) | (COLS == SIDE - 1),
    "spiral": spiral(),
    "four-tile corner": on_a_four_tile_corner(),
}


def runs_by_strip(device, logits, tile):
    grid = Grid.over(logits.shape, tile, 2)
    padded, stitcher = (
        np.pad(logits, (0, tile), constant_values=9),
        Stitcher(device, len(grid.cols), tile),
    )
    for rows in grid.rows:
        strip = Strip(logits[rows.start : rows.start + tile])
        for cols in grid.cols:
            square = padded[rows.start : rows.start + tile, cols.start : cols.start + tile]
            stitcher.add(device.upload(square), strip, rows, cols, -3.0)
        yield stitcher.take(), rows.own_stop


def blobs_of(device, logits, tile, patience):
    labeller = Labeller(device, patience)
    for runs, rows_done in runs_by_strip(device, logits, tile):
        labeller.add(runs, rows_done)
    return labeller.finish()


def logits_for(mask, seed=0):
    """Ship logits lie on both sides of zero, since the kernels compare their bits."""
    return np.where(mask, np.random.default_rng(seed).uniform(-2.9, 1, mask.shape), -3).astype("f4")


def assert_equal_to_scipy(blobs, mask, logits):
    labels, count = ndimage.label(mask, EIGHT_WAYS)
    assert len(blobs) == count
    for blob, where in zip(
        blobs, ndimage.value_indices(labels, ignore_value=0).values(), strict=True
    ):
        rows, cols = where
        assert (blob["area"], blob["peak"]) == (len(rows), logits[where].max())
        assert blob[["top", "left", "bottom", "right"]].tolist() == (
            *(rows.min(), cols.min(), rows.max(), cols.max()),
        )
        moments = rows.mean(), cols.mean(), *np.cov(rows, cols, bias=True)[np.triu_indices(2)]
        found = blob[["row", "col", "row_variance", "covariance", "col_variance"]].tolist()
        assert found == pytest.approx(moments, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", DRAWN)
@pytest.mark.parametrize("patience", [1, 10**6])
def test_drawn_cases_equal_scipy(device, name, patience):
    logits = logits_for(DRAWN[name])
    assert_equal_to_scipy(blobs_of(device, logits, 16, patience), DRAWN[name], logits)


@pytest.mark.parametrize("seed", range(12))
def test_random_masks_equal_scipy_at_any_strip_height(device, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 70, 2)) < rng.choice([0.02, 0.25, 0.4, 0.6])
    logits = logits_for(mask, seed)
    first, *others = (blobs_of(device, logits, *how) for how in ((128, 10**6), (9, 1), (23, 40)))
    assert_equal_to_scipy(first, mask, logits)
    assert all(other.tobytes() == first.tobytes() for other in others)


def test_every_pixel_gets_scipys_label_under_contention(device):
    mask = np.random.default_rng(0).random((600, 600)) < 0.41  # where blobs are most tangled
    [(runs, _)] = runs_by_strip(device, logits_for(mask), 600)
    runs = device.download(runs)
    runs = runs[np.lexsort((runs[:, 1], runs[:, 0]))]
    labels, count = label_runs(device, device.upload(runs), device.xp.empty(0, np.int64))
    expected, expected_count = ndimage.label(mask, EIGHT_WAYS)
    assert count == expected_count
    painted = np.repeat(device.download(labels) + 1, runs[:, 2] - runs[:, 1])
    np.testing.assert_array_equal(painted, expected[mask])


def test_moments_stay_exact_far_out_in_a_scene(device):
    runs = np.array([[199_990 + i, 199_980, 199_987, 0, 0] for i in range(3)], np.int32)
    labeller = Labeller(device)
    labeller.add(device.upload(runs), 200_000)
    [blob] = labeller.finish()
    assert blob[["row_variance", "covariance", "col_variance"]].tolist() == (
        np.float32(2 / 3),
        0,
        4,
    )


def test_no_blobs_measure_as_an_empty_table():
    assert measurements(np.empty((0, 12), np.int64)).shape == (0,)


def test_the_self_test_passes(device):
    assert "equal" in check_kernels(device)


def test_the_self_test_notices_a_kernel_that_does_nothing(device, monkeypatch):
    launch = device.launch
    monkeypatch.setattr(
        device, "launch", lambda name, *rest: name == "link_runs" or launch(name, *rest)
    )
    with pytest.raises(AssertionError, match="labelling"):
        check_kernels(device)
