import sys

import numpy as np

from shipdet_engine.bench.labellers import OURS, time_labellers
from shipdet_engine.engine.grid import Grid


def test_libraries_built_for_another_numpy_are_left_out(tmp_path, monkeypatch):
    for name in ("scipy", "cv2"):
        (tmp_path / f"{name}.py").write_text("raise ValueError('numpy.dtype size changed')")
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    np.eye(64, dtype="f4").tofile(tmp_path / "logits")
    timed = time_labellers(tmp_path / "logits", Grid.over((64, 64), 64, 2), 0.5, on_gpu=False)
    assert {name: each["blobs"] for name, each in timed.items()} == {OURS: 1}
