"""A scene's place in the output folder. It replaces its own earlier results, and nothing else.

Results are written in a hidden folder, which also claims the name, and are then moved out. The run
record moves last: it alone says that a scene is finished.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shipdet_engine.errors import OutputError
from shipdet_engine.results.record import RunRecord
from shipdet_engine.storage import flush_to_disk, scratch_beside, sha256

RECORD = "run.json"
KINDS = ("csv", "geojson", "mask.tif", "logits.tif", "html", "chips", RECORD)
LONGEST_STEM = 200  # bytes, which leaves room for our suffixes in a file name


class Outputs:
    """`stem_is_shared` says that another scene of this run has the same stem."""

    def __init__(self, folder: Path, scene: Path, stem_is_shared: bool = False) -> None:
        self._folder, self._scene = folder, os.path.realpath(scene)
        stem, parent = scene.stem, Path(os.path.realpath(scene.parent)).name
        tag = sha256(self._scene.encode(errors="replace"))[:8]
        stems = stem, f"{parent}_{stem}", f"{stem[:40]}-{tag}"
        usable = [each for each in stems if len(each.encode(errors="replace")) <= LONGEST_STEM]
        ours = [each for each in usable if self._owner(each) == self._scene]
        self._candidates = ours + [each for each in usable if each != stem or not stem_is_shared]
        self.stem = self._candidates[0]

    def path(self, kind: str, stem: str | None = None) -> Path:
        return self._folder / f"{stem or self.stem}.{kind}"

    def earlier_record(self) -> RunRecord | None:
        """This scene's record from an earlier run, with only those outputs that are still there."""
        record = self._record(self.stem)
        if record is None or record["scene"]["path"] != self._scene:
            return None
        outputs = {
            kind: name for kind, name in record["outputs"].items() if self.path(kind).exists()
        }
        return {**record, "outputs": outputs}

    @contextmanager
    def staging(self, kinds: list[str]) -> Iterator[Path]:
        """Claims a stem, and yields a folder in which to write files named for their kinds."""
        self.stem = next((stem for stem in self._candidates if self._claim(stem, kinds)), "")
        if not self.stem:
            raise OutputError(f"{self._folder}: every name for {self._scene} is taken")
        claim = self._claim_folder(self.stem)
        try:
            yield Path(tempfile.mkdtemp(dir=claim))
        finally:
            # If publishing was cut short, the claim must stay to say whose the files are.
            keep = (claim / "publishing").exists() and not self.path(RECORD).exists()
            if not keep:
                shutil.rmtree(claim, ignore_errors=True)

    def publish(self, staged: Path, record: RunRecord, stale: list[str]) -> None:
        (staged / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        fresh = [kind for kind in KINDS if (staged / kind).exists()]
        for kind in fresh:
            flush_to_disk(staged / kind)
        (staged.parent / "publishing").touch()
        self.path(RECORD).unlink(missing_ok=True)
        for kind in KINDS:
            if kind in stale or (kind in fresh and self.path(kind).is_dir()):
                with suppress(FileNotFoundError):
                    self.path(kind).replace(staged / f"old.{kind}")
            if kind in fresh:
                (staged / kind).replace(self.path(kind))

    def _claim(self, stem: str, kinds: list[str]) -> bool:
        claim, owner, record = self._claim_folder(stem), self._owner(stem), self._record(stem)
        if owner not in (None, self._scene):
            return False
        ours = [*record["outputs"], RECORD] if record else []
        if (claim / "publishing").exists():
            ours = list(KINDS)
        if any(self.path(kind, stem).exists() for kind in (*kinds, RECORD) if kind not in ours):
            return False
        with scratch_beside(claim) as scratch:
            (scratch / "scene").write_text(json.dumps(self._scene))
            with suppress(OSError):  # a killed run's claim is still there, or a rival's is
                scratch.rename(claim)
        return self._owner(stem) == self._scene

    def _claim_folder(self, stem: str) -> Path:
        return self._folder / f".{stem}.partial"

    def _owner(self, stem: str) -> str | None:
        if record := self._record(stem):
            return record["scene"]["path"]
        with suppress(OSError, ValueError):
            return json.loads((self._claim_folder(stem) / "scene").read_text())
        return None

    def _record(self, stem: str) -> RunRecord | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self.path(RECORD, stem).read_bytes())
            if record["scene"]["path"] and set(record["outputs"]) <= set(KINDS):
                return record
        return None
