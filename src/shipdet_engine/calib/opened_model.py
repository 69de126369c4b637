"""A model file of any kind, opened as its reference and the graphs that can be made of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shipdet_engine.calib.checks import EXACT
from shipdet_engine.engine.backends.torch_graph import TorchGraph, unmapped_operators
from shipdet_engine.errors import SettingsError
from shipdet_engine.export.architectures import EXPORTERS
from shipdet_engine.export.exporter import Exporter
from shipdet_engine.export.graph import part_of
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.format.known_answer import relative_error
from shipdet_engine.kernels.tiles import Normalisation
from shipdet_engine.models.checkpoint import as_arrays, load_checkpoint
from shipdet_engine.models.network import TrainedFor
from shipdet_engine.storage import sha256


@dataclass(frozen=True)
class OpenedModel:
    description: dict[str, Any]
    tile: int
    normalisation: Normalisation
    reference: Callable[[np.ndarray], np.ndarray]  # a tile's grey levels to its logits
    exporter: Exporter
    trained_for: TrainedFor = field(default_factory=TrainedFor)


def open_model(path: Path, options: OnnxOptions) -> OpenedModel:
    if path.suffix.lower() == ".onnx":
        return _opened_onnx(path, options)
    if given := [name for name, value in asdict(options).items() if value is not None]:
        raise SettingsError(f"{path}: --{given[0].replace('_', '-')} is only for .onnx files")
    checkpoint = load_checkpoint(path)
    network = checkpoint.network

    @torch.no_grad()
    def reference(grey: np.ndarray) -> np.ndarray:
        return network.logits(torch.from_numpy(grey)[None, None])[0, 0].numpy()

    return OpenedModel(
        {
            "architecture": network.architecture,
            "channels": network.channels,
            **asdict(network.layout),
            **_source(checkpoint.file),
            **({"remark": checkpoint.remark} if checkpoint.remark else {}),
        },
        network.tile,
        Normalisation(network.grey_mean, network.grey_deviation),
        reference,
        EXPORTERS[network.architecture](as_arrays(network)),
        network.trained_for,
    )


def _opened_onnx(path: Path, options: OnnxOptions) -> OpenedModel:
    from shipdet_engine.calib.onnx_file import OnnxFile
    from shipdet_engine.export.imported import export_imported

    file = OnnxFile(path, options)
    ends, exporter = file.ends, Exporter(partial(export_imported, file.model, file.ends))
    graph = exporter.dense(None)
    exporter = replace(
        exporter,
        delicate=tuple({part_of(n.name) for n in graph.graph.node if n.op_type == "Softmax"}),
        largest_batch=None if _runs_in_batches(TorchGraph(graph), ends.tile) else 1,
        unfit_backends=("torch",) if unmapped_operators(graph) else (),
    )
    description = {"architecture": "onnx", **asdict(ends), **_source(path)}
    normalisation = Normalisation(ends.mean[0], ends.deviation[0])
    return OpenedModel(description, ends.tile, normalisation, file.logits, exporter)


def _source(file: Path) -> dict[str, str]:
    return {"checkpoint": file.name, "sha256": sha256(file.read_bytes())}


def _runs_in_batches(graph: TorchGraph, tile: int) -> bool:
    tiles = torch.rand(2, 1, tile, tile, generator=torch.Generator().manual_seed(0))
    tiles[1] *= 2
    with suppress(Exception):  # a batch of 1 can be built into a graph in any way
        together, apart = graph(tiles), torch.cat([graph(each[None]) for each in tiles])
        return (
            together.shape == apart.shape
            and relative_error(together.numpy(), apart.numpy()) < EXACT
        )
    return False
