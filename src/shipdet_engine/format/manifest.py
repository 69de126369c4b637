"""What an engine folder holds, and what its checks found."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from shipdet_engine.format.screen import BlockTuning, ScreenTuning
from shipdet_engine.kernels.tiles import Normalisation

FORMAT_VERSION = 2  # version 1 only lacks some entries
ANSWER, SCOUT, SCREEN_ANSWERS = "answer.npz", "scout.onnx", "screen.npz"
FASTEST_FIRST = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class StoredFile:
    file: str
    sha256: str  # empty until the file is written


@dataclass(frozen=True)
class Graph(StoredFile):
    role: str
    precision: str
    backends: list[str]
    tolerance: float  # of a compiled plan against the recorded answer
    fp32_parts: list[str] = field(default_factory=list)  # left out of FP16
    float_parts: list[str] = field(default_factory=list)  # left out of INT8
    gate: dict[str, Any] | None = None
    largest_batch: int | None = None
    offset: float = 0.0  # that the graph adds to its logits, against the drift of INT8

    def runs_on(self, backend: str) -> bool:
        """The block kernels are in FP32, and leave to OpenVINO what they lack."""
        if backend == "halide":
            return self.precision == "fp32" and "openvino" in self.backends
        return backend in self.backends

    @property
    def variant(self) -> str:
        """Files are named ROLE.VARIANT.onnx."""
        return Path(self.file).stem.partition(".")[2]


@dataclass(frozen=True)
class Screen:
    answers: StoredFile
    rules: dict[str, ScreenTuning]  # by the dense graph's file
    blocks: dict[str, BlockTuning] = field(default_factory=dict)  # `usual` and `fast`


@dataclass(frozen=True)
class Manifest:
    network: dict[str, Any]
    tile: int
    input: Normalisation
    pixel_size_m: float | None
    threshold: float
    answer: StoredFile
    graphs: list[Graph]
    screen: Screen | None = None
    stretch_8_bit: bool = False  # else 8-bit pixels are its grey levels as they are
    pixel_range_m: tuple[float, float] | None = None  # other sizes are resampled into it
    mask_excess: tuple[float, float] = (0.0, 0.0)  # over a hull's length and width, in pixels

    @property
    def files(self) -> list[StoredFile]:
        return [self.answer, *self.graphs, *([self.screen.answers] if self.screen else [])]

    @property
    def dense_graphs(self) -> list[Graph]:
        return [graph for graph in self.graphs if graph.role == "dense"]

    def graph(self, file: str) -> Graph | None:
        return next((graph for graph in self.graphs if graph.file == file), None)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        entries = json.loads(text)
        if (version := entries["format_version"]) not in (1, FORMAT_VERSION):
            raise ValueError(f"format {version} needs a newer shipdet-engine than this one")
        pixel_size, grey = entries["pixel_size_m"], entries["input"]
        along, across = entries.get("mask_excess", (0, 0))
        manifest = cls(
            network=dict(entries["network"]),
            tile=int(entries["tile"]),
            input=Normalisation(float(grey["mean"]), float(grey["deviation"])),
            pixel_size_m=None if pixel_size is None else float(pixel_size),
            threshold=float(entries["threshold"]),
            answer=StoredFile(**entries["answer"]),
            graphs=[Graph(**graph) for graph in entries["graphs"]],
            screen=_screen_of(entries["screen"]) if entries.get("screen") else None,
            stretch_8_bit=bool(entries.get("stretch_8_bit")),
            pixel_range_m=_range_of(entries.get("pixel_range_m")),
            mask_excess=(float(along), float(across)),
        )
        manifest._check()
        return manifest

    def _check(self) -> None:
        if not (0 < self.threshold < 1 and self.input.deviation > 0 and self.tile >= 32):
            raise ValueError("its threshold, deviation or tile is out of range")
        for stored in self.files:
            if Path(stored.file).name != stored.file:
                raise ValueError(f"{stored.file} is outside the folder")
        if not self.screen:
            return
        for dense in self.dense_graphs:
            tuning = self.screen.rules[dense.file]
            tuning.check(self.tile)
            if not self.graph(SCOUT) or (tuning.window and not self.graph(windows_file(dense))):
                raise ValueError("a graph of its screen is not listed")


def windows_file(dense: Graph) -> str:
    return f"windows.{dense.variant}.onnx"


def _range_of(sizes: list[float] | None) -> tuple[float, float] | None:
    if sizes is None:
        return None
    finest, coarsest = map(float, sizes)
    if not 0 < finest <= coarsest < float("inf"):
        raise ValueError(f"its pixel range, {finest:g} to {coarsest:g} m, is not one")
    return finest, coarsest


def _screen_of(entries: dict[str, Any]) -> Screen:
    rules = {file: ScreenTuning.from_json(each) for file, each in dict(entries["rules"]).items()}
    blocks = {form: BlockTuning(**each) for form, each in dict(entries.get("blocks", {})).items()}
    return Screen(StoredFile(**entries["answers"]), rules, blocks)
