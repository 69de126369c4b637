"""The files of one stem in the output folder. They replace their own earlier set, and no other.

Whoever holds the stem's lock writes results in a hidden folder, the run record last. From then on
they are as good as published: if that run is killed, the next to take the lock finishes the move.
The earlier record leaves first and the new one arrives last, so no record is ever beside files
that contradict it.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shipdet_engine.errors import OutputError
from shipdet_engine.results.record import RunRecord
from shipdet_engine.storage import flush_to_disk, locked

RECORD = "run.json"
KINDS = ("csv", "geojson", "mask.tif", "logits.tif", "html", "downlink.zip", "chips")


class Outputs:
    def __init__(self, folder: Path, stem: str) -> None:
        self.folder, self.stem = folder, stem
        self.staged = folder / f".{stem}.partial"  # its files are named for their kinds
        self._retired = self.staged / "earlier.json"

    def path(self, kind: str) -> Path:
        return self.folder / f"{self.stem}.{kind}"

    def record(self) -> RunRecord | None:
        return self._read(self.path(RECORD)) or self._read(self.staged / RECORD)

    def whole_kinds(self, record: RunRecord) -> set[str]:
        """Those of the record's outputs that are still there."""
        kinds = record["outputs"]
        return {kind for kind in kinds if all(map(Path.exists, self._paths(record, kind)))}

    def has_room(self, kinds: list[str]) -> bool:
        """Whether these kinds could be written without touching anybody else's file."""
        record = self.record()
        ours = {*record["outputs"], RECORD} if record else set()
        if record and self.path("chips").is_dir():
            ours.add("chips")  # it stays for as long as it holds a user's file
        return not any(os.path.lexists(self.path(kind)) for kind in {*kinds, RECORD} - ours)

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        with locked(self.folder / f".{self.stem}.lock", wait):
            self._settle()
            try:
                yield
            finally:
                self._settle()

    def commit(self, record: RunRecord) -> None:
        """Its outputs that are not staged are kept from the earlier set."""
        earlier = self.record()
        ours = set(self._all_paths(earlier)) if earlier else set()
        for staged, target in self._moves():
            if target not in ours:
                _refuse_to_replace(target)
            flush_to_disk(staged)
        draft = self.staged / "draft.json"
        draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        flush_to_disk(draft)
        draft.replace(self.staged / RECORD)

    def _settle(self) -> None:
        """Publishes what was committed, and drops what was not. It can be cut short at any step."""
        if record := self._read(self.staged / RECORD):
            self._remove_earlier(record)
            if (self.staged / "chips").exists():
                self.path("chips").mkdir(exist_ok=True)
            for staged, target in [*self._moves(), (self.staged / RECORD, self.path(RECORD))]:
                _refuse_to_replace(target)
                shutil.move(staged, target)
        shutil.rmtree(self.staged, ignore_errors=True)

    def _remove_earlier(self, record: RunRecord) -> None:
        if self._read(self.path(RECORD)):
            self.path(RECORD).replace(self._retired)
        if earlier := self._read(self._retired):
            kept = {kind for kind in record["outputs"] if not (self.staged / kind).exists()}
            for path in self._all_paths(earlier, but=kept):
                if not path.is_dir():
                    path.unlink(missing_ok=True)
                elif path == self.path("chips"):
                    with suppress(OSError):  # it holds a user's file
                        path.rmdir()
            self._retired.unlink()

    def _moves(self) -> list[tuple[Path, Path]]:
        files = [(self.staged / kind, self.path(kind)) for kind in KINDS if kind != "chips"]
        chips = [(chip, self.path("chips") / chip.name) for chip in self.staged.glob("chips/*")]
        return [move for move in files if move[0].exists()] + chips

    def _paths(self, record: RunRecord, kind: str) -> list[Path]:
        """A folder comes after its files."""
        ids = range(1, record["counts"]["ships"] + 1) if kind == "chips" else ()
        return [*(self.path(kind) / f"{each}.tif" for each in ids), self.path(kind)]

    def _all_paths(self, record: RunRecord, but: set[str] | None = None) -> list[Path]:
        kinds = [kind for kind in record["outputs"] if kind not in (but or ())]
        return [path for kind in kinds for path in self._paths(record, kind)]

    def _read(self, path: Path) -> RunRecord | None:
        """None for anything but a record of this stem, such as a user's renamed copy of one."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            if (
                record["outputs"]["csv"].casefold() == self.path("csv").name.casefold()
                and set(record["outputs"]) <= set(KINDS)
                and isinstance(record["scene"]["path"], str)
                and isinstance(record["counts"]["ships"], int)
            ):
                return record
        return None


def _refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise OutputError(f"{path}: a result needs this name, but the file is not ours; move it")
