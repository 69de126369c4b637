"""The model that ships with the package. Its graphs are made on first use, and cached."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from shipdet_engine.engine.answer import packed, unpacked
from shipdet_engine.engine.folder import Engine
from shipdet_engine.errors import EngineError, SettingsError
from shipdet_engine.storage import cache_folder, scratch_beside, sha256, write_atomically

if TYPE_CHECKING:  # a warm start needs no onnx
    from shipdet_engine.export.blueprint import Blueprint
    from shipdet_engine.recipe import Recipe

HERE = Path(__file__).parent
WEIGHTS, RECIPE = HERE / "mtunet.safetensors", HERE / "recipe.json"
ANSWER, SCREEN = HERE / "answer.npz", HERE / "screen.npz"


def open_engine(folder: str | Path | None, fast: bool = False) -> Engine:
    if folder is None:
        return bundled_engine(fast)
    if fast:
        raise SettingsError(
            f"{folder}: fast is for the bundled model; build this one with --screen"
        )
    return Engine(Path(folder))


def bundled_parts() -> tuple["Recipe", "Blueprint"]:
    """The recipe has every variant, and the screen."""
    from safetensors.numpy import load_file

    from shipdet_engine.export.architectures import BLUEPRINTS
    from shipdet_engine.recipe import Recipe

    arrays = {"answer": ANSWER.read_bytes(), "arrays": unpacked(SCREEN.read_bytes())}
    recipe = Recipe(**json.loads(RECIPE.read_bytes()) | arrays)
    return recipe, BLUEPRINTS[recipe.network["architecture"]](load_file(WEIGHTS))


def save_recipe(recipe: "Recipe") -> None:
    entries = asdict(recipe)
    write_atomically(ANSWER, entries.pop("answer"))
    write_atomically(SCREEN, packed(entries.pop("arrays")))
    write_atomically(RECIPE, json.dumps(entries, indent=1).encode() + b"\n")


def bundled_engine(fast: bool = False) -> Engine:
    # The recipe holds the weights' hash, so this changes with all that the graphs depend on.
    made_from = RECIPE, SCREEN, HERE.parent / "recipe.py", *sorted(HERE.parent.glob("export/*.py"))
    name = sha256(b"".join(path.read_bytes() for path in made_from))[:16] + "-fast" * fast
    folder = cache_folder("bundled") / name
    with suppress(EngineError):
        engine = Engine(folder)
        if all((folder / stored.file).exists() for stored in engine.manifest.files):
            return engine
    if folder.exists():  # a cache cleaner took some of it
        shutil.rmtree(folder, ignore_errors=True)

    from shipdet_engine.recipe import write_engine

    recipe, blueprint = bundled_parts()
    with scratch_beside(folder) as scratch:
        (scratch / "engine").mkdir()
        write_engine(scratch / "engine", recipe if fast else recipe.only("fp32", "fp16"), blueprint)
        with suppress(OSError):  # another process has just made the same
            (scratch / "engine").rename(folder)
    return Engine(folder)
