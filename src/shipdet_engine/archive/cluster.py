"""Spreads scenes over a Dask cluster whose workers see the same paths as this machine."""

from collections.abc import Generator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from shipdet_engine.archive.naming import NamedScene
from shipdet_engine.archive.scene_run import Outcome, Request, SceneRun
from shipdet_engine.detector import load_engine
from shipdet_engine.engine.loaded_engine import LoadedEngine
from shipdet_engine.errors import ShipdetError
from shipdet_engine.format.folder import Engine
from shipdet_engine.kernels.device import limit_threads

CONNECT_SECONDS = 10
_loading = Lock()


def run_on_cluster(
    address: str,
    engine_options: dict[str, Any],
    threads: int | None,
    request: Request,
    scenes: list[NamedScene],
) -> Generator[Outcome, None, None]:
    """Outcomes come as scenes finish. Dask gives a dead worker's scenes to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ShipdetError("--scheduler needs Dask: install the dask extra") from None

    # Workers have their own working folders.
    settings, options, fingerprint = request.settings, dict(engine_options), None
    if settings.exclude:
        settings = replace(settings, exclude=Path(settings.exclude).absolute())
    if options["engine"]:
        options["engine"] = options["engine"].absolute()
        fingerprint = Engine(options["engine"]).fingerprint
    request = replace(request, folder=request.folder.absolute(), settings=settings)
    engine = fingerprint, tuple(options.items())

    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ShipdetError(f"{address}: no Dask scheduler answers: {error}") from None
    with client:
        futures = {
            client.submit(
                _work, engine, threads, request, _absolute(scene), pure=False
            ): scene.origin
            for scene in scenes
        }
        for future in as_completed(futures):
            scene = futures.pop(future)
            try:
                yield replace(future.result(), scene=scene)
            except KilledWorker:
                yield Outcome(scene, error=f"{scene}: every worker that took it died")
            except Exception as error:  # such as a worker that cannot load the engine
                yield Outcome(scene, error=f"{scene}: {error}")


@lru_cache(maxsize=1)
def _warm_engine(fingerprint: str | None, options: tuple[tuple[str, Any], ...]) -> LoadedEngine:
    """One for each worker process, until the engine is rebuilt and so changes its fingerprint."""
    return load_engine(**dict(options))


def _absolute(scene: NamedScene) -> NamedScene:
    if path := scene.origin.path:
        return replace(scene, origin=replace(scene.origin, address=str(path.absolute())))
    return scene


def _work(
    engine: tuple[Any, ...], threads: int | None, request: Request, scene: NamedScene
) -> Outcome:
    from distributed import get_worker

    with _loading:
        # Dask sets OMP_NUM_THREADS to 1, but a scene should have all of its worker's cores.
        limit_threads(threads or get_worker().state.nthreads)
        loaded = _warm_engine(*engine)
    return SceneRun(loaded, request, scene).run()
