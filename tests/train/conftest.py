import numpy as np
import pytest
from PIL import Image


def specks(seed, side=96):
    """8-bit sea with bright bars, and their mask."""
    rng = np.random.default_rng(seed)
    mask = np.zeros((side, side), bool)
    for top, left in rng.integers(8, side - 14, (side * side // 2000, 2)):
        mask[top : top + 3, left : left + 8] = True
    return (rng.integers(38, 43, mask.shape) + 120 * mask).astype(np.uint8), mask


@pytest.fixture
def make_set(tmp_path):
    """A folder in NUDT-SIRST-Sea's layout: two patches for each of some scenes."""

    def make(scenes=4, side=96):
        folder, names = tmp_path / "set", [f"{s}-00-0{p}" for s in range(scenes) for p in range(2)]
        for kind in ("images", "masks", "idx_1+1"):
            (folder / kind).mkdir(parents=True)
        for seed, name in enumerate([*names, "test-00-00"]):
            grey, mask = specks(seed, side)
            Image.fromarray(grey).convert("RGB").save(folder / f"images/{name}.png")
            Image.fromarray(mask * np.uint8(255)).save(folder / f"masks/{name}.png")
        (folder / "idx_1+1/train.txt").write_text("\n".join(names))
        (folder / "idx_1+1/test.txt").write_text("test-00-00")
        return folder

    return make
