"""The engine folder: a versioned manifest, ONNX graphs and a recorded answer."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from shipdet_engine.errors import EngineError
from shipdet_engine.kernels.tiles import Normalisation
from shipdet_engine.kernels.windows import CELL, WindowForm
from shipdet_engine.storage import sha256

FORMAT_VERSION = 1
MANIFEST, SCOUT = "manifest.json", "scout.onnx"
FASTEST_FIRST = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class StoredFile:
    file: str
    sha256: str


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


@dataclass(frozen=True)
class Rules:
    """How a screen works with one dense graph, and the gate that it passed so."""

    cutoff: float  # the scout's logit that marks a cell
    halo: int = 0
    shapes: list[list[int]] = field(default_factory=list)  # with none, marked tiles run whole
    doubt: float = 0.0  # a tile with a peak this near the threshold runs dense
    gate: dict[str, Any] | None = None
    # Two halos thick, for the tile's edges. With these, the other shapes run trimmed.
    rims: list[list[int]] = field(default_factory=list)

    @property
    def windows(self) -> list[WindowForm]:
        inner = [WindowForm(height, width, bool(self.rims)) for height, width in self.shapes]
        return inner + [WindowForm(height, width) for height, width in self.rims]


@dataclass(frozen=True)
class Screen:
    answers: StoredFile
    rules: dict[str, Rules]  # by the dense graph's file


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

    @property
    def files(self) -> list[StoredFile]:
        return [self.answer, *self.graphs, *([self.screen.answers] if self.screen else [])]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"


class Engine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            text = (folder / MANIFEST).read_bytes()
        except OSError as error:
            cause = f"cannot read {MANIFEST} ({error.strerror}); `shipdet-engine build` makes one"
            raise EngineError(f"{folder}: not an engine folder: {cause}") from None
        try:
            self.manifest = _parse(json.loads(text))
        except KeyError as key:
            raise EngineError(f"{folder / MANIFEST}: the entry {key} is missing") from None
        except (ValueError, TypeError) as fault:
            raise EngineError(f"{folder / MANIFEST}: not a valid manifest: {fault}") from None
        self.fingerprint = sha256(self.manifest.to_json().encode())

    @property
    def backends(self) -> set[str]:
        return {
            n for graph in self.manifest.graphs if graph.role == "dense" for n in graph.backends
        }

    def read(self, stored: StoredFile) -> bytes:
        path = self.folder / stored.file
        try:
            data = path.read_bytes()
        except OSError as error:
            raise EngineError(f"{path}: {error.strerror}") from None
        if sha256(data) != stored.sha256:
            raise EngineError(f"{path}: does not match its hash; copy or build the engine again")
        return data

    def dense_graph(self, backend: str, precision: str) -> Graph:
        usable = {
            graph.precision: graph
            for graph in self.manifest.graphs
            if graph.role == "dense" and backend in graph.backends
        }
        if precision not in usable:
            present = ", ".join(usable) or "none"
            raise EngineError(
                f"{self.folder}: no {precision} graph for {backend}; it has {present}"
            )
        return usable[precision]

    def screen_graphs(self, dense: Graph) -> tuple[Graph, Graph | None]:
        """The scout, and the graph for windows that goes with that dense graph, if any."""
        parts = {graph.file: graph for graph in self.manifest.graphs}
        return parts[SCOUT], parts.get(windows_file(dense.file))


def windows_file(dense_file: str) -> str:
    return "windows." + dense_file.removeprefix("dense.")


def store(folder: Path, name: str, data: bytes) -> tuple[str, str]:
    """Writes a file of an engine, and returns what the manifest keeps of it."""
    (folder / name).write_bytes(data)
    return name, sha256(data)


def _parse(entries: dict[str, Any]) -> Manifest:
    if entries["format_version"] != FORMAT_VERSION:
        version = entries["format_version"]
        raise ValueError(f"format {version} needs a newer shipdet-engine than this one")
    pixel_size = entries["pixel_size_m"]
    manifest = Manifest(
        network=dict(entries["network"]),
        tile=int(entries["tile"]),
        input=Normalisation(float(entries["input"]["mean"]), float(entries["input"]["deviation"])),
        pixel_size_m=None if pixel_size is None else float(pixel_size),
        threshold=float(entries["threshold"]),
        answer=StoredFile(**entries["answer"]),
        graphs=[Graph(**graph) for graph in entries["graphs"]],
        screen=_parse_screen(entries["screen"]) if entries.get("screen") else None,
    )
    _check_screen(manifest)
    if not (0 < manifest.threshold < 1 and manifest.input.deviation > 0 and manifest.tile >= 32):
        raise ValueError("its threshold, deviation or tile is out of range")
    for stored in manifest.files:
        if Path(stored.file).name != stored.file:
            raise ValueError(f"{stored.file} is outside the folder")
    return manifest


def _parse_screen(entries: dict[str, Any]) -> Screen:
    rules = {file: Rules(**each) for file, each in dict(entries["rules"]).items()}
    return Screen(StoredFile(**entries["answers"]), rules)


def _check_screen(manifest: Manifest) -> None:
    """The kernels trust a window to lie inside its tile."""
    files = {graph.file for graph in manifest.graphs}
    for graph in manifest.graphs:
        if not manifest.screen or graph.role != "dense":
            continue
        rules = manifest.screen.rules[graph.file]
        if SCOUT not in files or (rules.shapes and windows_file(graph.file) not in files):
            raise ValueError("a graph of its screen is not listed")
        both = 2 * rules.halo
        for height, width, _ in rules.windows:
            in_cells = not any(n % CELL for n in (height, width, rules.halo, manifest.tile))
            least, most = sorted((height, width))
            thick = 0 < least == both if [height, width] in rules.rims else least > both
            if not (in_cells and thick and 0 <= both < most <= manifest.tile):
                raise ValueError(f"its windows of {height} x {width} do not fit its tile and halo")
        if sorted(height < width for height, width in rules.rims) not in ([], [False, True]):
            raise ValueError("its rims must be one wide shape and one tall one")
