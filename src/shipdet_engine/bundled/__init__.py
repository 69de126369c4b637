"""The model that ships with the package. Its graphs are made on first use, and cached."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shipdet_engine.errors import EngineError, SettingsError
from shipdet_engine.format.folder import Engine
from shipdet_engine.format.known_answer import packed, unpacked
from shipdet_engine.format.manifest import Manifest
from shipdet_engine.storage import cache_folder, scratch_beside, sha256, write_atomically

if TYPE_CHECKING:  # a warm start needs no onnx
    from shipdet_engine.export.draft import EngineDraft

HERE = Path(__file__).parent
WEIGHTS, MANIFEST = HERE / "mtunet.safetensors", HERE / "manifest.json"
RANGES, ANSWER, SCREEN = HERE / "ranges.json", HERE / "answer.npz", HERE / "screen.npz"


def open_engine(folder: str | Path | None, fast: bool = False) -> Engine:
    if folder is None:
        return bundled_engine(fast)
    if fast:
        raise SettingsError(
            f"{folder}: fast is for the bundled model; build this one with --screen"
        )
    return Engine(Path(folder))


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
    folder = cache_folder("bundled") / name
    with suppress(EngineError):
        engine = Engine(folder)
        if all((folder / stored.file).exists() for stored in engine.manifest.files):
            return engine
    if folder.exists():  # a cache cleaner took some of it
        shutil.rmtree(folder, ignore_errors=True)

    draft = bundled_draft()
    with scratch_beside(folder) as scratch:
        (scratch / "engine").mkdir()
        (draft if fast else draft.only("fp32", "fp16")).write(scratch / "engine")
        with suppress(OSError):  # another process has just made the same
            (scratch / "engine").rename(folder)
    return Engine(folder)
