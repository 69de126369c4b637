"""Checkpoint in, engine folder out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shipdet_engine.bundled import WEIGHTS, bundled_parts
from shipdet_engine.engine.backends import open_backend
from shipdet_engine.engine.folder import MANIFEST, Engine
from shipdet_engine.engine.network import NetworkLoader, choose_graph, lanes_for
from shipdet_engine.errors import BackendError, EngineError, ModelError, OutputError, SettingsError
from shipdet_engine.recipe import BACKENDS, Recipe, write_engine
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
    if precision not in BACKENDS:
        raise SettingsError(f"precision {precision}: must be one of {', '.join(BACKENDS)}")
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise SettingsError(f"pixel size {pixel_size}: must be a size in metres")
    settings, output = Settings(band, range, threshold), Path(output)
    try:
        replaced = _files_to_replace(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(output / MANIFEST if output.is_dir() else output) as scratch:
            parts = _parts(model, precision, [Path(scene) for scene in calib], settings, pixel_size)
            staged = scratch / "engine"
            staged.mkdir()
            _compile_here(write_engine(staged, *parts), model or WEIGHTS)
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
    try:
        from shipdet_engine.examination import examine
    except ImportError as error:
        raise ModelError(f"{path}: checking it needs the build extra: {error}") from None
    return examine(path, precision, scenes, settings, pixel_size)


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
