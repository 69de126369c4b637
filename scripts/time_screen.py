"""Time the whole `infer --fast` process on each scene, and judge it against dense FP32.

python scripts/time_screen.py SCENE...
"""

import subprocess
import sys
import tempfile
import time

from shipdet_engine import Detector
from shipdet_engine.calib.agreement import Agreement
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.settings import Settings


def whole_process(scene: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "shipdet_engine", "infer", scene, "--fast", "-o", folder]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    fast, exact = Detector(fast=True), Detector(precision="fp32")
    for scene in sys.argv[1:]:
        # This run comes first, since it also fills the cache of plans.
        found = fast.search(scene, Settings(), mask=False, logits=True, every_logit=False)
        seconds, expected = whole_process(scene), exact.detect(scene, logits=True).logits
        assert found.logits is not None and expected is not None
        agreement = Agreement.between(found.logits, expected, logit_of(found.record["threshold"]))
        screen = found.record["screen"]
        computed = screen["dense_because"] or f"{screen['share_computed']:.0%} computed"
        print(f"{scene}: {seconds:.1f} s, {computed}, gate {agreement}", flush=True)


if __name__ == "__main__":
    main()
