"""All that an engine folder is made from. Writing one from it needs no PyTorch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from shipdet_engine.export.exporter import Exporter
from shipdet_engine.export.graph import part_of
from shipdet_engine.export.quantise import CPU, TENSORRT, Form, Range, quantise, shifted
from shipdet_engine.export.scout import export_scout
from shipdet_engine.format.folder import MANIFEST, Engine
from shipdet_engine.format.known_answer import TOLERANCES, packed
from shipdet_engine.format.manifest import Graph, Manifest, StoredFile
from shipdet_engine.storage import sha256

Stored = TypeVar("Stored", bound=StoredFile)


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


def dense_entry(name: str, exporter: Exporter, **found: Any) -> Graph:
    """A variant's entry in the manifest, with what its checks have `found`."""
    variant = VARIANTS[name]
    backends = [each for each in variant.backends if each not in exporter.unfit_backends]
    usual: dict[str, Any] = {
        "tolerance": TOLERANCES[variant.base],
        "largest_batch": exporter.largest_batch,
    }
    return Graph(f"dense.{name}.onnx", "", "dense", variant.precision, backends, **usual | found)


@dataclass(frozen=True)
class EngineDraft:
    manifest: Manifest
    exporter: Exporter
    answer: bytes
    ranges: dict[str, Range] = field(default_factory=dict)  # of each tensor, for INT8
    # The screen's: `scout/KEY` for its weights, `answer/KEY`, and the `context` means.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def changed(self, **entries: Any) -> "EngineDraft":
        return replace(self, manifest=replace(self.manifest, **entries))

    def dense(self, variant: str) -> Graph:
        return next(graph for graph in self.manifest.dense_graphs if graph.variant == variant)

    def only(self, *variants: str) -> "EngineDraft":
        graphs = [g for g in self.manifest.graphs if g.variant in variants or g.role == "scout"]
        if screen := self.manifest.screen:
            files = [self.dense(variant).file for variant in variants]
            screen = replace(screen, rules={file: screen.rules[file] for file in files})
        return self.changed(graphs=graphs, screen=screen)

    def named(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.partition("/")[2]: a for k, a in self.arrays.items() if part_of(k) == prefix}

    def export(self, graph: Graph) -> onnx.ModelProto:
        if graph.role == "scout":
            return export_scout(self.named("scout"), self.manifest.tile)
        variant = VARIANTS[graph.variant]
        kept = graph.fp32_parts if variant.base == "fp16" else None
        if graph.role == "windows":
            assert self.exporter.windows
            model = self.exporter.windows(self.arrays["context"], kept)
        else:
            model = self.exporter.dense(kept)
        if variant.form is None:
            return model
        return shifted(quantise(model, self.ranges, variant.form, graph.float_parts), graph.offset)

    def write(self, folder: Path) -> Engine:
        def stored(entry: Stored, data: bytes) -> Stored:
            (folder / entry.file).write_bytes(data)
            return replace(entry, sha256=sha256(data))

        manifest, screen = self.manifest, self.manifest.screen
        if screen:
            screen = replace(screen, answers=stored(screen.answers, packed(self.named("answer"))))
        graphs = [stored(each, self.export(each).SerializeToString()) for each in manifest.graphs]
        answer = stored(manifest.answer, self.answer)
        manifest = replace(manifest, answer=answer, graphs=graphs, screen=screen)
        (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
        return Engine(folder)
