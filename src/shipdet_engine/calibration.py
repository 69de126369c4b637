"""Adds INT8 graphs to an engine folder, calibrated on the user's own scenes."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from shipdet_engine.calib.int8 import Fit, Int8Search, runner
from shipdet_engine.calib.samples import emulated
from shipdet_engine.calib.selection import select
from shipdet_engine.calib.tiles import grey_tiles
from shipdet_engine.engine.answer import TOLERANCES, Answer
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.backends.interface import Backend
from shipdet_engine.engine.folder import MANIFEST, Engine, Graph, store
from shipdet_engine.engine.pipeline import logit_of
from shipdet_engine.errors import BackendError, CalibrationError
from shipdet_engine.export.quantise import CPU, TENSORRT, Range
from shipdet_engine.export.tensorrt_rules import qdq_faults
from shipdet_engine.scene import open_scene
from shipdet_engine.settings import Settings

TILES_SEARCHED = 120  # shared among the scenes
# Each form is permitted on one backend only. On OpenVINO, TensorRT's silently loses ships.
FORMS = ((CPU, "openvino", "fp32"), (TENSORRT, "tensorrt", "fp16"))
# Another processor rounds other values the other way, but lands about as far from FP32.
ANSWER_MARGIN = 1.5


def add_int8(engine: Engine, scenes: Sequence[Path], settings: Settings) -> Engine:
    try:
        graphs = list(_int8_graphs(engine, scenes, settings))
    except CalibrationError as error:
        names = str(scenes[0]) + f" and {len(scenes) - 1} more" * (len(scenes) > 1)
        raise CalibrationError(f"{names}: {error}") from None
    manifest = replace(engine.manifest, graphs=engine.manifest.graphs + graphs)
    (engine.folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return Engine(engine.folder)


def _int8_graphs(engine: Engine, scenes: Sequence[Path], settings: Settings) -> Iterator[Graph]:
    manifest, threshold = engine.manifest, logit_of(engine.manifest.threshold)
    stored = {graph.precision: graph for graph in manifest.graphs}
    bases = {name: onnx.load_from_string(engine.read(graph)) for name, graph in stored.items()}
    for path in scenes:  # a bad last scene should not be found after minutes of work
        open_scene(path, settings.band).close()

    def tiles_of(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        most = max(2, TILES_SEARCHED // len(scenes))
        with closing(open_scene(path, settings.band)) as scene:
            for grey, owned in grey_tiles(scene.source, manifest.tile, most, settings.range):
                yield manifest.input.apply(grey), owned

    fitted, held_out = select(
        map(tiles_of, scenes), runner(open_backend(), bases["fp32"]), threshold
    )
    answer = Answer.from_bytes(engine.read(manifest.answer))
    probe = manifest.input.apply(answer.grey)
    ranges: dict[str, Range] = {}
    observed = emulated(bases["fp32"], ranges)
    # The generated tile adds saturated cloud and open sea, which the user's scenes may lack.
    for tile in (probe, *(sample.tile for sample in fitted)):
        observed(tile)

    first = None
    for form, backend_name, base in FORMS:
        backend = _if_present(backend_name)
        search = Int8Search(bases[base], form, backend, ranges, threshold, fitted[0])
        first = first or search
        fit = search.fit(held_out, first)
        assert form is CPU or not list(qdq_faults(fit.model))
        error = answer.error(runner(backend, fit.model)(probe))
        yield Graph(
            *store(engine.folder, f"dense.int8.{form.name}.onnx", fit.model.SerializeToString()),
            role="dense",
            precision="int8",
            backends=[backend_name],
            tolerance=max(TOLERANCES["fp16"], round(ANSWER_MARGIN * error, 4)),
            fp32_parts=stored[base].fp32_parts,
            float_parts=sorted(fit.sensitive + fit.slower),
            gate=_gate_record(fit, error, len(held_out), backend),
        )


def _if_present(name: str) -> Backend | None:
    with suppress(BackendError):
        return open_backend(name)
    return None


def _gate_record(fit: Fit, error: float, tiles: int, backend: Backend | None) -> dict[str, object]:
    return fit.agreement.as_record() | {
        "error": float(f"{error:.3g}"),
        "on": f"{tiles} tiles held out, "
        + (f"run by {backend.identity}" if backend else "emulated"),
        "sensitive_parts": fit.sensitive,
        "slower_parts": fit.slower,
    }
