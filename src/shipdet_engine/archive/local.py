"""Runs scenes one after another on this machine, reading the next while one runs."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from shipdet_engine.archive.task import Outcome, Request, Task
from shipdet_engine.detector import Detector


def with_shared_stems(scenes: list[Path]) -> list[tuple[Path, bool]]:
    """Case is ignored, as some file systems ignore it."""
    uses = Counter(scene.stem.casefold() for scene in scenes)
    return [(scene, uses[scene.stem.casefold()] > 1) for scene in scenes]


def run_locally(
    detector: Detector,
    request: Request,
    scenes: list[Path],
    on_progress: Callable[[Path, int, int], None] | None = None,
) -> Iterator[Outcome]:
    with ThreadPoolExecutor(1, "shipdet-open") as opener:
        tasks = (
            opener.submit(Task, detector, request, *each) for each in with_shared_stems(scenes)
        )
        upcoming = next(tasks, None)
        try:
            for scene in scenes:
                assert upcoming
                task, upcoming = upcoming.result(), next(tasks, None)
                yield task.run(partial(on_progress, scene) if on_progress else None)
        finally:
            if upcoming and not upcoming.exception():
                upcoming.result().close()
