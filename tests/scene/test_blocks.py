import numpy as np
import pytest
from rasters import write

from shipdet_engine.scene.blocks import BlockRows
from shipdet_engine.scene.scene import open_scene

BANDS = np.random.default_rng(0).integers(1, 9999, (2, 300, 70), np.uint16)


def reader(block, fetched):
    def fetch(top, into):
        fetched.extend(range(top, top + into.shape[1]))
        into[:] = BANDS[:, top : top + into.shape[1]]
        assert top % block == 0 and (fetched[-1] % block == block - 1 or fetched[-1] == 299)

    return BlockRows(fetch, BANDS.shape, BANDS.dtype, block)


@pytest.mark.parametrize("block", [1, 16, 128, 512])
def test_each_block_is_decoded_once_on_the_way_down_and_any_order_is_right(block):
    rng, fetched = np.random.default_rng(block), []
    rows, top = reader(block, fetched), 0
    while top < 300:
        top, bottom = max(0, top - rng.integers(3)), min(300, top + rng.integers(3, 90))
        assert (rows.read(top, bottom) == BANDS[:, top:bottom]).all()
        top = bottom
    assert fetched == list(range(300))
    for top, bottom in np.sort(rng.permutation(300).reshape(-1, 2)):
        assert (rows.read(top, bottom) == BANDS[:, top:bottom]).all()


def test_a_narrowed_scene_has_the_same_columns_and_nodata_beside_them(tmp_path):
    scene = open_scene(write(tmp_path / "a.tif", BANDS), band=2)
    strip = scene.source.within(20, 50).read(7, 99)
    assert (strip.pixels[:, 20:50] == BANDS[1, 7:99, 20:50]).all()
    assert strip.valid.all(axis=0).nonzero()[0].tolist() == list(range(20, 50))
    assert strip.valid.sum() == 92 * 30 and scene.source.read(7, 99).valid is None
    scene.close()
