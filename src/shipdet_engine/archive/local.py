"""Runs scenes on this machine, two at a time: one is read or written while the other runs."""

import warnings
from collections import deque
from collections.abc import Callable, Generator
from concurrent import futures
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event

from shipdet_engine.archive.naming import NamedScene
from shipdet_engine.archive.scene_run import Outcome, Request, SceneRun
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.kernels.device import core_count
from shipdet_engine.scene.origin import Origin
from shipdet_engine.storage import BusyError

AT_ONCE, QUEUED = 2, 4


def run_locally(
    loaded: LoadedEngine,
    request: Request,
    scenes: list[NamedScene],
    on_progress: Callable[[Origin, int, int], None] | None = None,
) -> Generator[Outcome, None, None]:
    """In order, but for scenes that another run is working on: those are waited for at the end."""
    stopping, busy = Event(), []

    def progress(origin: Origin, passed: int, tiles: int) -> None:
        if stopping.is_set():
            raise CancelledError
        if on_progress:
            on_progress(origin, passed, tiles)

    def run(scene: NamedScene, wait: bool = False) -> Outcome | None:
        try:
            return SceneRun(loaded, request, scene).run(partial(progress, scene.origin), wait)
        except BusyError:
            busy.append(scene)
            return None

    if len(scenes) > 1 and core_count() > 1:
        with closing(_overlapped(run, scenes, stopping)) as outcomes:
            yield from filter(None, outcomes)
    else:
        yield from filter(None, map(run, scenes))
    yield from filter(None, (run(scene, wait=True) for scene in busy))


def _overlapped(
    run: Callable[[NamedScene], Outcome | None], scenes: list[NamedScene], stopping: Event
) -> Generator[Outcome | None, None, None]:
    # Threads undo each other's `catch_warnings`, so rasterio's is silenced for good.
    warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal")
    threads = ThreadPoolExecutor(AT_ONCE, "shipdet-scene")
    try:
        pending = deque(threads.submit(run, scene) for scene in scenes[:QUEUED])
        for scene in scenes[QUEUED:]:
            yield _result(pending.popleft())
            pending.append(threads.submit(run, scene))
        yield from map(_result, pending)
    except BaseException:
        stopping.set()
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def _result(future: Future[Outcome | None]) -> Outcome | None:
    """A signal that reaches another thread does not end a wait, so Ctrl-C needs short ones."""
    while not future.done():
        futures.wait([future], timeout=0.05)
    return future.result()
