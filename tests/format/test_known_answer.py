import numpy as np

from shipdet_engine.format.known_answer import TOLERANCES, cell_peaks, window_error


def test_a_trimmed_answer_is_compared_only_where_trimming_changed_nothing():
    """In the bundled MTU-Net of release 0.1.0, it changed logits 8 pixels into the core."""
    logits = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    trimmed = logits + 1
    trimmed[40:88, 40:88] = logits[40:88, 40:88]
    answers = {"128x128 trimmed": cell_peaks(trimmed)}
    assert window_error(answers, logits, halo=32) == 0

    logits[40, 40] = 10
    assert window_error(answers, logits, halo=32) > TOLERANCES["fp32"]
