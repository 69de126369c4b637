"""The engine folder: a versioned manifest, ONNX graphs and a recorded answer."""

from pathlib import Path

from shipdet_engine.errors import EngineError
from shipdet_engine.format.manifest import Graph, Manifest, StoredFile
from shipdet_engine.storage import sha256

MANIFEST = "manifest.json"


class Engine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            text = (folder / MANIFEST).read_bytes()
        except OSError as error:
            cause = f"cannot read {MANIFEST} ({error.strerror}); `shipdet-engine build` makes one"
            raise EngineError(f"{folder}: not an engine folder: {cause}") from None
        try:
            self.manifest = Manifest.from_json(text)
        except KeyError as key:
            raise EngineError(f"{folder / MANIFEST}: the entry {key} is missing") from None
        except (ValueError, TypeError) as fault:
            raise EngineError(f"{folder / MANIFEST}: not a valid manifest: {fault}") from None
        self.fingerprint = sha256(self.manifest.to_json().encode())

    def read(self, stored: StoredFile) -> bytes:
        path = self.folder / stored.file
        try:
            data = path.read_bytes()
        except OSError as error:
            raise EngineError(f"{path}: {error.strerror}") from None
        if sha256(data) != stored.sha256:
            raise EngineError(f"{path}: does not match its hash; copy or build the engine again")
        return data

    def graphs_for(self, backend: str) -> dict[str, Graph]:
        return {g.precision: g for g in self.manifest.dense_graphs if g.runs_on(backend)}

    def dense_graph(self, backend: str, precision: str) -> Graph:
        if precision not in (usable := self.graphs_for(backend)):
            cause = f"no {precision} graph for {backend}; it has {', '.join(usable) or 'none'}"
            raise EngineError(f"{self.folder}: {cause}")
        return usable[precision]
