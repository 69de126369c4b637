"""Model in, engine folder out."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shipdet_engine.bundled import WEIGHTS, bundled_draft
from shipdet_engine.engine.choice import choose_runtime, load_network
from shipdet_engine.engine.loader import GraphLoader, lanes_for
from shipdet_engine.errors import (
    BackendError,
    CalibrationError,
    EngineError,
    ModelError,
    OutputError,
    SettingsError,
)
from shipdet_engine.export.onnx_options import OnnxOptions
from shipdet_engine.format.folder import MANIFEST, Engine
from shipdet_engine.format.manifest import FASTEST_FIRST
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import scratch_beside

if TYPE_CHECKING:  # `infer` imports this module, and needs no onnx
    from shipdet_engine.export.draft import EngineDraft

WHOLE_SCENE_TILES = 100


def build(
    model: str | Path | None,
    output: str | Path,
    *,
    precision: str = "fp16",
    screen: bool = False,
    calib: Sequence[str | Path] = (),
    validate: Sequence[str | Path] = (),
    threshold: float | None = None,
    pixel_size: float | None = None,
    pixel_range: tuple[float, float] | None = None,
    band: int | str | None = None,
    range: tuple[float, float] | None = None,
    say: Callable[[str], None] = lambda step: None,
    **onnx_options: Any,
) -> Engine:
    """Export, check and write an engine. With no model it is the bundled one."""
    if precision not in FASTEST_FIRST:
        raise SettingsError(f"precision {precision}: must be one of {', '.join(FASTEST_FIRST)}")
    fitted = "precision int8" if precision == "int8" else "--screen" if screen else None
    if fitted and not calib:
        raise SettingsError(f"{fitted}: needs --calib, with scenes that hold ships")
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise SettingsError(f"pixel size {pixel_size}: must be a size in metres")
    if pixel_range is not None and not (
        len(pixel_range) == 2 and 0 < pixel_range[0] <= pixel_range[1] < math.inf
    ):
        raise SettingsError(f"pixel range {pixel_range}: must be two sizes in metres, finest first")
    settings, output = Settings(band, range, threshold), Path(output)
    scenes, held_out = ([Path(scene) for scene in paths] for paths in (calib, validate))
    try:
        replaced = _files_to_replace(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        with scratch_beside(output / MANIFEST if output.is_dir() else output) as scratch:
            checked_on = [] if fitted else held_out or scenes
            draft = _verified(model, OnnxOptions(**onnx_options), precision, checked_on, settings)
            if fitted:
                with _needing_build_extra(scenes[0]):
                    from shipdet_engine.calib.calibration import Calibration
                try:
                    calibration = Calibration(draft, scenes, held_out, settings, say)
                    if precision == "int8":
                        calibration.add_int8()
                    if screen:
                        calibration.add_screen()
                except CalibrationError as error:
                    names = str(scenes[0]) + f" and {len(scenes) - 1} more" * (len(scenes) > 1)
                    raise CalibrationError(f"{names}: {error}") from None
                draft = calibration.draft
            draft = draft.changed(pixel_size_m=pixel_size or draft.manifest.pixel_size_m)
            if pixel_range is not None:
                draft = draft.changed(pixel_range_m=tuple(map(float, pixel_range)))
            (staged := scratch / "engine").mkdir()
            _compile_here(draft.write(staged), model or WEIGHTS)
            _move_into_place(staged, output, replaced)
    except OSError as error:
        raise OutputError(f"{output}: cannot write the engine: {error.strerror}") from None
    return Engine(output)


def _verified(
    model: str | Path | None,
    options: OnnxOptions,
    precision: str,
    scenes: list[Path],
    settings: Settings,
) -> "EngineDraft":
    trained_for, path = {}, Path(model or WEIGHTS)
    if model is None:
        draft = bundled_draft()
        if not scenes and settings.threshold is None and options == OnnxOptions():
            # It was checked against the reference when it was made, and the answer ships with it.
            return draft.only("fp32", *["fp16"] * (precision != "fp32"))
        settings = replace(settings, threshold=settings.threshold or draft.manifest.threshold)
        names = "pixel_size_m", "pixel_range_m", "stretch_8_bit", "mask_excess"
        trained_for = {name: getattr(draft.manifest, name) for name in names}
    with _needing_build_extra(path):
        from shipdet_engine.calib.verification import verify
    return verify(path, options, precision, scenes, settings).changed(**trained_for)


@contextmanager
def _needing_build_extra(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = f'needs the build extra, pip install ".[build]" ({error})'
        raise ModelError(f"{path}: {cause}") from None


def _compile_here(engine: Engine, model: str | Path) -> None:
    """Prove the graph on this machine's own backend, and leave its plan in the cache."""
    backend, graph = choose_runtime(engine)
    loader, lanes = (
        GraphLoader(engine, backend, graph),
        lanes_for(backend.device, WHOLE_SCENE_TILES),
    )
    try:
        loader.check(loader.load(lanes))
        if engine.manifest.screen:
            load_network(engine, backend, graph, lanes, screened=True)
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
