"""Checkpoint in, engine folder out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from shipdet_engine.bundled import WEIGHTS, bundled_parts
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.folder import FASTEST_FIRST, MANIFEST, Engine
from shipdet_engine.engine.loader import NetworkLoader, choose_graph, lanes_for
from shipdet_engine.errors import BackendError, EngineError, ModelError, OutputError, SettingsError
from shipdet_engine.recipe import Recipe, write_engine
from shipdet_engine.settings import Settings
from shipdet_engine.storage import scratch_beside

WHOLE_SCENE_TILES = 100


def build(
    model: str | Path | None,
    output: str | Path,
    *,
    precision: str = "fp16",
    calib: Sequence[str | Path] = (),
    threshold: float | None = None,
    pixel_size: float | None = None,
    band: int | str | None = None,
    range: tuple[float, float] | None = None,
) -> Engine:
    """Export, check and write an engine. With no model it is the bundled one."""
    if precision not in FASTEST_FIRST:
        raise SettingsError(f"precision {precision}: must be one of {', '.join(FASTEST_FIRST)}")
    if precision == "int8" and not calib:
        raise SettingsError("precision int8: needs --calib, with scenes that hold ships")
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise SettingsError(f"pixel size {pixel_size}: must be a size in metres")
    settings, output = Settings(band, range, threshold), Path(output)
    try:
        replaced = _files_to_replace(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(output / MANIFEST if output.is_dir() else output) as scratch:
            staged, scenes = scratch / "engine", [Path(scene) for scene in calib]
            staged.mkdir()
            if precision == "int8":
                add_int8 = _from_build_extra("calibration", scenes[0]).add_int8
                engine = write_engine(staged, *_parts(model, "fp16", [], settings, pixel_size))
                engine = add_int8(engine, scenes, settings)
            else:
                engine = write_engine(
                    staged, *_parts(model, precision, scenes, settings, pixel_size)
                )
            _compile_here(engine, model or WEIGHTS)
            _move_into_place(staged, output, replaced)
    except OSError as error:
        raise OutputError(f"{output}: cannot write the engine: {error.strerror}") from None
    return Engine(output)


def _parts(
    model: str | Path | None,
    precision: str,
    scenes: list[Path],
    settings: Settings,
    pixel_size: float | None,
) -> tuple[Recipe, dict[str, np.ndarray], bytes]:
    if model is None:
        recipe, weights, answer = bundled_parts()
        pixel_size = pixel_size or recipe.pixel_size_m
        if not scenes and settings.threshold is None:
            # It was checked against the reference when it was made, and the answer ships with it.
            graphs = {name: recipe.graphs[name] for name in ("fp32", precision)}
            return replace(recipe, graphs=graphs, pixel_size_m=pixel_size), weights, answer
        settings = replace(settings, threshold=settings.threshold or recipe.threshold)
    path = Path(model or WEIGHTS)
    return _from_build_extra("examination", path).examine(
        path, precision, scenes, settings, pixel_size
    )


def _from_build_extra(module: str, subject: Path) -> ModuleType:
    try:
        return import_module(f"shipdet_engine.{module}")
    except ImportError as error:
        raise ModelError(
            f'{subject}: needs the build extra, pip install ".[build]" ({error})'
        ) from None


def _compile_here(engine: Engine, model: str | Path) -> None:
    """Prove the graph on this machine's own backend, and leave its plan in the cache."""
    backend = open_backend()
    loader = NetworkLoader(engine, backend, choose_graph(engine, backend, None))
    try:
        loader.check(loader.load(lanes_for(backend.device, WHOLE_SCENE_TILES)))
    except BackendError as error:
        raise BackendError(str(error).replace(str(engine.folder), str(model))) from None


def _files_to_replace(output: Path) -> list[str]:
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return []
    try:
        return [stored.file for stored in Engine(output).manifest.files]
    except EngineError:
        raise OutputError(f"{output}: already exists, and is not an engine folder") from None


def _move_into_place(staged: Path, output: Path, replaced: list[str]) -> None:
    if not output.exists():
        staged.rename(output)
        return
    names = sorted((path.name for path in staged.iterdir()), key=MANIFEST.__eq__)
    for name in names:
        (staged / name).replace(output / name)
    for name in set(replaced) - set(names):
        (output / name).unlink(missing_ok=True)
