"""Time the whole `infer --fast` process on each scene, and judge it against dense FP32.

python scripts/time_screen.py SCENE...
"""

import subprocess
import sys
import tempfile
import time

from shipdet_engine import Detector
from shipdet_engine.detector import find_with_arrays, load_engine
from shipdet_engine.metrics.agreement import Agreement
from shipdet_engine.metrics.masks import logit_of
from shipdet_engine.scene.settings import Settings


def whole_process(scene: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "shipdet_engine", "infer", scene, "--fast", "-o", folder]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    fast, exact = load_engine(fast=True), Detector(precision="fp32")
    for scene in sys.argv[1:]:
        # This run comes first, since it also fills the cache of plans.
        found = find_with_arrays(fast, scene, Settings())
        seconds, expected = whole_process(scene), exact.detect(scene, logits=True).logits
        assert found.logits is not None and expected is not None
        agreement = Agreement.between(found.logits, expected, logit_of(found.record["threshold"]))
        screen = found.record["screen"] or {}
        computed = screen["dense_because"] or f"{screen['share_computed']:.0%} computed"
        print(f"{scene}: {seconds:.1f} s, {computed}, gate {agreement}", flush=True)


if __name__ == "__main__":
    main()
