"""Counts what a GPU would do for a screened scene, on the stand-ins. It takes a few minutes.

PYTHONPATH=tests python tests/gpu/count_screen.py SCENE
"""

import cProfile
import os
import pstats
import sys
import tempfile
import zlib

import numpy as np
import pytest
import standins

from shipdet_engine import Detector
from shipdet_engine.engine.backends.openvino import compiled
from shipdet_engine.engine.loaded_graph import with_batch
from shipdet_engine.engine.pipeline import Pipeline

PASSES = 4
RESULTS = {}


class Remembering:
    """Runs each input once, so that later passes over the scene are little but Python."""

    def __init__(self, graph, options):
        self._model = compiled(with_batch(graph, 1).SerializeToString(), 1)

    def run(self, names, inputs):
        [batch] = inputs.values()
        keys = [(each.shape, zlib.crc32(each), self._model.output().shape[-1]) for each in batch]
        for key, each in zip(keys, batch, strict=True):
            if key not in RESULTS:
                RESULTS[key] = self._model.create_infer_request().infer(each[None])[0][0]
        return [np.stack([RESULTS[key] for key in keys])]


def python_seconds(detector, scene, patch):
    """In the lanes, outside the stand-ins and the kernels. The profiler's own cost is included."""
    compute, profiles = Pipeline._compute, []

    def profiled(*arguments):
        profiles.append(profile := cProfile.Profile())
        return profile.runcall(compute, *arguments)

    patch.setattr(Pipeline, "_compute", profiled)
    least = {}  # of each function in any pass, since other threads and programs interrupt it
    for _ in range(PASSES):
        profiles.clear()
        detector.detect(scene)
        for function, (_, _, own, *_) in pstats.Stats(*profiles).stats.items():
            if "shipdet_engine" in function[0] or "contextlib" in function[0]:
                least[function] = min(own, least.get(function, own))
    return sum(least.values())


def main(scene):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as cache:
        os.environ["SHIPDET_CACHE"] = cache
        machine = standins.install(patch)
        patch.setattr("onnxruntime.InferenceSession", Remembering)
        detector = Detector(None, "tensorrt", "fp16", fast=True)
        record = detector.detect(scene).record
        screen, tiles = record["screen"], record["counts"]["tiles_computed"]
        print(f"{screen['share_computed'] * tiles:.1f} tiles' area run, of {tiles}; {screen}")
        print(dict(machine.counts))
        print(f"{python_seconds(detector, scene, patch) * 1e3:.0f} ms of Python")


if __name__ == "__main__":
    main(sys.argv[1])
