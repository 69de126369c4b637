"""A run's folder: its best checkpoint, its scores, and all that it needs to resume."""

import io
import json
from pathlib import Path
from typing import Any

import torch

from shipdet_engine.errors import OutputError
from shipdet_engine.storage import write_atomically

BEST, LAST = "best.safetensors", "last.safetensors"
HISTORY, STATE = "history.json", "resume.pt"
FORMAT_VERSION = 1
UNSTATED = {"land": [], "unlabelled": [], "validate_empty": [], "span": [0, 1]}  # by release 0.1.0


class RunFolder:
    """`run` is everything that decides the weights. A folder serves one run only."""

    def __init__(self, path: Path, run: dict[str, Any]) -> None:
        self.path, self._run = path, json.loads(json.dumps(run, default=str))
        self.history: list[dict[str, Any]] = []

    def saved_state(self) -> dict[str, Any] | None:
        if not (self.path / STATE).exists():
            for name in (BEST, LAST, HISTORY):
                if (self.path / name).exists():
                    raise OutputError(f"{self.path / name}: already exists; choose another folder")
            return None
        try:
            saved = torch.load(self.path / STATE, map_location="cpu", weights_only=True)
            version, run, self.history = saved["format_version"], saved["run"], saved["history"]
        except Exception:  # each layer of the format fails in its own way
            raise OutputError(f"{self.path / STATE}: damaged, or not a saved run") from None
        if version != FORMAT_VERSION:
            raise OutputError(f"{self.path / STATE}: format {version} needs a newer shipdet-engine")
        run = UNSTATED | run
        if differing := [name for name, value in self._run.items() if run.get(name) != value]:
            cause = f"holds a run that differs in {', '.join(differing)}; choose another folder"
            raise OutputError(f"{self.path}: {cause}")
        return saved["trainer"]

    def save(self, trainer: dict[str, Any], checkpoints: dict[str, bytes] | None = None) -> None:
        """The state goes last: a run that is killed before it repeats the rest identically."""
        record = {"format_version": FORMAT_VERSION, "run": self._run, "history": self.history}
        buffer = io.BytesIO()
        torch.save(record | {"trainer": trainer}, buffer)
        try:
            for name, checkpoint in (checkpoints or {}).items():
                write_atomically(self.path / name, checkpoint)
            if self.history:
                write_atomically(self.path / HISTORY, json.dumps(record, indent=2).encode() + b"\n")
            write_atomically(self.path / STATE, buffer.getvalue())
        except OSError as error:
            raise OutputError(f"{self.path}: cannot save the run: {error.strerror}") from None
