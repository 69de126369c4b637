"""Runs scenes one after another on this machine."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from shipdet_engine.archive.scene_run import Outcome, Request, SceneRun
from shipdet_engine.engine.loaded_engine import LoadedEngine


def with_shared_stems(scenes: list[Path]) -> list[tuple[Path, bool]]:
    """Case is ignored, as some file systems ignore it."""
    uses = Counter(scene.stem.casefold() for scene in scenes)
    return [(scene, uses[scene.stem.casefold()] > 1) for scene in scenes]


def run_locally(
    loaded: LoadedEngine,
    request: Request,
    scenes: list[Path],
    on_progress: Callable[[Path, int, int], None] | None = None,
) -> Iterator[Outcome]:
    for scene, stem_is_shared in with_shared_stems(scenes):
        progress = partial(on_progress, scene) if on_progress else None
        yield SceneRun(loaded, request, scene, stem_is_shared).run(progress)
