"""The model that ships with the package. Its graphs are made on first use, and cached."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from shipdet_engine.engine.folder import Engine
from shipdet_engine.errors import EngineError
from shipdet_engine.recipe import Recipe, write_engine
from shipdet_engine.storage import cache_folder, scratch_beside, sha256

HERE = Path(__file__).parent
WEIGHTS, ANSWER, RECIPE = HERE / "mtunet.safetensors", HERE / "answer.npz", HERE / "recipe.json"


def bundled_parts() -> tuple[Recipe, dict[str, np.ndarray], bytes]:
    return Recipe(**json.loads(RECIPE.read_bytes())), load_file(WEIGHTS), ANSWER.read_bytes()


def bundled_engine() -> Engine:
    # The recipe holds the weights' hash, so this changes with all that the graphs depend on.
    made_from = RECIPE, HERE.parent / "recipe.py", *sorted((HERE.parent / "export").glob("*.py"))
    folder = cache_folder("bundled") / sha256(b"".join(p.read_bytes() for p in made_from))[:16]
    with suppress(EngineError):
        engine = Engine(folder)
        if all((folder / stored.file).exists() for stored in engine.manifest.files):
            return engine
    if folder.exists():  # a cache cleaner took some of it
        shutil.rmtree(folder, ignore_errors=True)
    with scratch_beside(folder) as scratch:
        (scratch / "engine").mkdir()
        write_engine(scratch / "engine", *bundled_parts())
        with suppress(OSError):  # another process has just made the same
            (scratch / "engine").rename(folder)
    return Engine(folder)
