"""All that an engine folder is made from. Making one from it needs no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shipdet_engine.engine.answer import TOLERANCES
from shipdet_engine.engine.folder import MANIFEST, Engine, Graph, Manifest, StoredFile, store
from shipdet_engine.kernels.tiles import Normalisation

# OpenVINO on a CPU would only widen FP16 again, keeping its rounding and gaining nothing.
BACKENDS = {"fp32": ["tensorrt", "openvino", "torch"], "fp16": ["tensorrt", "torch"]}


@dataclass(frozen=True)
class Recipe:
    network: dict[str, Any]
    input: dict[str, float]
    pixel_size_m: float | None
    threshold: float
    graphs: dict[str, dict[str, Any]]  # by precision: its fp32_parts and its gate result


def write_engine(
    folder: Path, recipe: Recipe, weights: Mapping[str, np.ndarray], answer: bytes
) -> Engine:
    from shipdet_engine.export.mtunet import TILE, export_mtunet  # a warm start needs no onnx

    graphs = []
    for precision, checked in recipe.graphs.items():
        kept = checked["fp32_parts"] if precision == "fp16" else None
        model = export_mtunet(weights, kept)
        stored = store(folder, f"dense.{precision}.onnx", model.SerializeToString())
        graphs.append(
            Graph(
                *stored, "dense", precision, BACKENDS[precision], TOLERANCES[precision], **checked
            )
        )
    manifest = Manifest(
        recipe.network,
        TILE,
        Normalisation(**recipe.input),
        recipe.pixel_size_m,
        recipe.threshold,
        StoredFile(*store(folder, "answer.npz", answer)),
        graphs,
    )
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return Engine(folder)
