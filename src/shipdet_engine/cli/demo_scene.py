"""A small made-up scene, run as `infer` would run it, with a picture of the result."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio import Affine

from shipdet_engine.archive.naming import name_scenes
from shipdet_engine.archive.scene_run import Outcome, Request, SceneRun
from shipdet_engine.data.generate import generate_scene
from shipdet_engine.detector import load_engine
from shipdet_engine.errors import ShipdetError
from shipdet_engine.kernels.tiles import Scaling
from shipdet_engine.results.geotiff import write_geotiff
from shipdet_engine.results.overview import marked_overview
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.scene import open_scene
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import check_folder

SHAPE, SHIPS, SEED = (1024, 1600), 24, 3
PLACE = {"crs": "EPSG:32632", "transform": Affine(10, 0, 480_000, 0, -10, 4_850_000)}
SCENE, PICTURE = "generated-scene.tif", "generated-scene.png"


@dataclass(frozen=True)
class Demo:
    outcome: Outcome
    picture: Path
    placed: int
    found: int


def run_demo(folder: Path) -> Demo:
    check_folder(folder)
    path = folder / SCENE
    pixels, centres = generate_scene(*SHAPE, SHIPS, SEED)
    write_geotiff(path, pixels, PLACE)

    request = Request(folder, Settings(), ("mask.tif", "html"), force=True)
    [named] = name_scenes([Origin.of(path)], folder)
    outcome = SceneRun(load_engine(), request, named).run()
    if outcome.record is None:
        raise ShipdetError(outcome.error)
    table = folder / outcome.record["outputs"]["csv"]
    ships = np.genfromtxt(table, delimiter=",", names=True, ndmin=1)
    with closing(open_scene(path)) as scene:
        scaling = Scaling(**outcome.record["scaling"])
        marked_overview(scene.source, scaling, ships).save(folder / PICTURE)
    distances = np.hypot(centres[:, :1] - ships["row"], centres[:, 1:] - ships["col"])
    return Demo(outcome, folder / PICTURE, len(centres), int((distances <= 3).any(axis=1).sum()))
