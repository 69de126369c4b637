"""All that an engine folder is made from. Making one from it needs no PyTorch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from shipdet_engine.engine.answer import TOLERANCES, packed
from shipdet_engine.engine.folder import (
    MANIFEST,
    SCOUT,
    Engine,
    Graph,
    Manifest,
    Rules,
    Screen,
    StoredFile,
    store,
    windows_file,
)
from shipdet_engine.export.blueprint import Blueprint
from shipdet_engine.export.graph import part_of
from shipdet_engine.export.quantise import CPU, TENSORRT, Form, Range, quantise, shifted
from shipdet_engine.export.scout import export_scout
from shipdet_engine.kernels.tiles import Normalisation


@dataclass(frozen=True)
class Variant:
    precision: str
    backends: tuple[str, ...]
    base: str  # the floating-point variant that it is, or is made from
    form: Form | None = None


# OpenVINO on a CPU would only widen FP16 again, and with TensorRT's INT8 it silently loses ships.
VARIANTS = {
    "fp32": Variant("fp32", ("tensorrt", "openvino", "torch"), "fp32"),
    "fp16": Variant("fp16", ("tensorrt", "torch"), "fp16"),
    "int8.cpu": Variant("int8", ("openvino",), "fp32", CPU),
    "int8.tensorrt": Variant("int8", ("tensorrt",), "fp16", TENSORRT),
}


@dataclass(frozen=True)
class Recipe:
    """`graphs` and `screens` are by variant, and hold what the checks found."""

    network: dict[str, Any]
    tile: int
    input: dict[str, float]
    pixel_size_m: float | None
    threshold: float
    graphs: dict[str, dict[str, Any]]  # fields of a Graph
    answer: bytes = b""
    ranges: dict[str, Range] = field(default_factory=dict)  # of each tensor, for INT8
    screens: dict[str, dict[str, Any]] = field(default_factory=dict)  # Rules, and a `tolerance`
    # The screen's: `scout/KEY` for its weights, `answer/KEY`, and the `context` means.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def only(self, *variants: str) -> "Recipe":
        """With no screen."""
        return replace(self, graphs={name: self.graphs[name] for name in variants}, screens={})

    def named(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.partition("/")[2]: a for k, a in self.arrays.items() if part_of(k) == prefix}

    def graph(self, blueprint: Blueprint, name: str, windows: bool = False) -> onnx.ModelProto:
        variant = VARIANTS[name]
        kept = self.graphs["fp16"]["fp32_parts"] if variant.base == "fp16" else None
        if windows:
            assert blueprint.windows
            model = blueprint.windows(self.arrays["context"], kept)
        else:
            model = blueprint.dense(kept)
        if variant.form is None:
            return model
        fitted = self.graphs[name]
        model = quantise(model, self.ranges, variant.form, fitted["float_parts"])
        return shifted(model, fitted["offset"])


def write_engine(folder: Path, recipe: Recipe, blueprint: Blueprint) -> Engine:
    screen = None
    if recipe.screens:
        answers = StoredFile(*store(folder, "screen.npz", packed(recipe.named("answer"))))
        rules = {
            _dense_file(name): Rules(**{k: v for k, v in found.items() if k != "tolerance"})
            for name, found in recipe.screens.items()
        }
        screen = Screen(answers, rules)
    manifest = Manifest(
        recipe.network,
        recipe.tile,
        Normalisation(**recipe.input),
        recipe.pixel_size_m,
        recipe.threshold,
        StoredFile(*store(folder, "answer.npz", recipe.answer)),
        list(_graphs(folder, recipe, blueprint)),
        screen,
    )
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return Engine(folder)


def _dense_file(variant: str) -> str:
    return f"dense.{variant}.onnx"


def _graphs(folder: Path, recipe: Recipe, blueprint: Blueprint) -> Iterator[Graph]:
    def stored(file: str, model: onnx.ModelProto) -> tuple[str, str]:
        return store(folder, file, model.SerializeToString())

    for name, checked in recipe.graphs.items():
        variant, file = VARIANTS[name], _dense_file(name)
        dense = Graph(
            *stored(file, recipe.graph(blueprint, name)),
            role="dense",
            precision=variant.precision,
            backends=[each for each in variant.backends if each not in blueprint.unfit_backends],
            largest_batch=blueprint.largest_batch,
            **dict(checked, tolerance=checked.get("tolerance", TOLERANCES[variant.base])),
        )
        yield dense
        if (screen := recipe.screens.get(name)) and screen["shapes"]:
            file, digest = stored(windows_file(file), recipe.graph(blueprint, name, windows=True))
            changed = {key: screen[key] for key in ("tolerance", "gate")}
            yield replace(dense, file=file, sha256=digest, role="windows", **changed)
    if recipe.screens:
        scout, everywhere = (
            export_scout(recipe.named("scout"), recipe.tile),
            VARIANTS["fp32"].backends,
        )
        yield Graph(*stored(SCOUT, scout), "scout", "fp32", list(everywhere), TOLERANCES["fp32"])
