"""The model that ships with the package. Its graphs are made on first use, and cached."""

import json
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shipdet_engine.errors import EngineError
from shipdet_engine.format.folder import MANIFEST as INDEX
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.known_answer import packed, unpacked
from shipdet_engine.format.manifest import Manifest, StoredFile
from shipdet_engine.storage import (
    cache_folder,
    scratch_beside,
    sha256,
    warn_of_cache,
    write_atomically,
)

if TYPE_CHECKING:  # a warm start needs no onnx
    from shipdet_engine.export.draft import EngineDraft

HERE = Path(__file__).parent
WEIGHTS, MANIFEST = HERE / "mtunet.safetensors", HERE / "manifest.json"
RANGES, ANSWER, SCREEN = HERE / "ranges.json", HERE / "answer.npz", HERE / "screen.npz"


def open_engine(folder: str | Path | None, fast: bool = False) -> Engine:
    return bundled_engine(fast) if folder is None else Engine(Path(folder))


def bundled_draft() -> "EngineDraft":
    """With every variant, and the screen."""
    from safetensors.numpy import load_file

    from shipdet_engine.export.architectures import EXPORTERS
    from shipdet_engine.export.draft import EngineDraft

    manifest = Manifest.from_json(MANIFEST.read_bytes())
    exporter = EXPORTERS[manifest.network["architecture"]](load_file(WEIGHTS))
    ranges, arrays = json.loads(RANGES.read_bytes()), unpacked(SCREEN.read_bytes())
    return EngineDraft(manifest, exporter, ANSWER.read_bytes(), ranges, arrays)


def save_draft(draft: "EngineDraft") -> None:
    write_atomically(ANSWER, draft.answer)
    write_atomically(SCREEN, packed(draft.arrays))
    write_atomically(RANGES, json.dumps(draft.ranges).encode() + b"\n")
    write_atomically(MANIFEST, draft.manifest.to_json().encode())


def made_from() -> list[Path]:
    """The data and code that decide the cached engine. The manifest holds the weights' hash."""
    code = "export/*.py", "format/*.py", "models/scout_layers.py"
    sources = sorted(path for pattern in code for path in HERE.parent.glob(pattern))
    return [MANIFEST, RANGES, ANSWER, SCREEN, *sources]


def bundled_engine(fast: bool = False) -> Engine:
    name = sha256(b"".join(path.read_bytes() for path in made_from()))[:16] + "-fast" * fast
    return _CachedEngine(cache_folder("bundled") / name, fast)


class _CachedEngine(Engine):
    """Made again whenever a file of it turns out to be missing or damaged."""

    def __init__(self, folder: Path, fast: bool) -> None:
        self.folder, self._fast = folder, fast
        with suppress(EngineError):
            super().__init__(folder)
            if all((folder / stored.file).exists() for stored in self.manifest.files):
                return
        self._make()

    def read(self, stored: StoredFile) -> bytes:
        with suppress(EngineError):
            return super().read(stored)
        self._make()
        return super().read(next(each for each in self.manifest.files if each.file == stored.file))

    def _make(self) -> None:
        draft, folder = bundled_draft(), self.folder
        draft = draft if self._fast else draft.only("fp32", "fp16")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with scratch_beside(folder) as scratch:
                # File by file, since another process may be reading or making the same.
                for name in [*(each.file for each in draft.write(scratch).manifest.files), INDEX]:
                    (scratch / name).replace(folder / name)
        except OSError as error:
            warn_of_cache(folder.parent.parent, error.strerror)
            folder = Path(tempfile.mkdtemp(prefix="shipdet-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            try:
                draft.write(folder)
            except OSError as error:
                cause = f"no room for the bundled model here or in the cache: {error.strerror}"
                raise EngineError(f"{folder.parent}: {cause}") from None
        super().__init__(folder)
