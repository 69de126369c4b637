"""Find the ships in scenes."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path

from shipdet_engine.archive.gathering import Table
from shipdet_engine.archive.local import run_locally
from shipdet_engine.archive.naming import NamedScene, name_scenes
from shipdet_engine.archive.scene_run import Outcome, Request
from shipdet_engine.cli.json_line import json_line
from shipdet_engine.cli.options import (
    add_engine_options,
    add_pixel_options,
    complain,
    counted,
    engine_options,
    printable,
    without_native_stderr,
)
from shipdet_engine.cli.progress import ProgressBar
from shipdet_engine.cli.summary import summary
from shipdet_engine.detector import load_engine
from shipdet_engine.errors import SceneError
from shipdet_engine.scene.listing import find_scenes
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import check_folder

EXTRAS = {
    "mask": ("mask.tif", "also write STEM.mask.tif"),
    "logits": ("logits.tif", "also write STEM.logits.tif"),
    "report": ("html", "also write STEM.html, a page with a close-up of each ship"),
    "chips": ("chips", "also write each ship's crop in STEM.chips/"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenes", nargs="+", metavar="SCENE", help="a raster, a product, a URL, or a folder of them"
    )
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="DIR", help="default: here"
    )
    for option, (_, text) in EXTRAS.items():
        group.add_argument(f"--{option}", action="store_true", help=text)
    group.add_argument(
        "--downlink",
        type=int,
        metavar="BYTES",
        help="also write STEM.downlink.zip, this small",
    )
    group.add_argument(
        "--table", type=Path, metavar="FILE", help="every scene's ships in one .csv or .gpkg"
    )
    group.add_argument("--json", action="store_true", help="print each scene's line as JSON")
    group = parser.add_argument_group("archives")
    group.add_argument("--watch", action="store_true", help="stay, and take scenes as they arrive")
    group.add_argument("--force", action="store_true", help="redo scenes that are already finished")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread the scenes over this Dask cluster"
    )
    add_engine_options(parser)
    group = add_pixel_options(parser)
    group.add_argument(
        "--resample", type=float, metavar="METRES", help="search at this ground pixel size"
    )
    group.add_argument(
        "--nodata", type=float, metavar="V", help="the value of missing pixels (default: found)"
    )
    group.add_argument("--time", metavar="TIME", help="when the scene was taken, in ISO 8601")
    group = parser.add_argument_group("filters")
    group.add_argument(
        "--bbox", type=float, nargs=4, metavar=tuple("WSEN"), help="only here, in degrees"
    )
    group.add_argument(
        "--exclude",
        type=Path,
        metavar="FILE",
        help="land and platforms: Shapefile, GeoPackage or GeoJSON",
    )
    group.add_argument("--shore", type=float, metavar="METRES", help="widen --exclude by this")
    for size, unit in (("area", "PX"), ("length", "METRES")):
        for end in ("min", "max"):
            group.add_argument(f"--{end}-{size}", type=float, metavar=unit)


def run(options: argparse.Namespace) -> int:
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    extras = tuple(kind for option, (kind, _) in EXTRAS.items() if getattr(options, option))
    request = Request(options.output, settings, extras, options.force, options.downlink)
    if settings.exclude:
        from shipdet_engine.scene.shapes import open_shapes

        open_shapes(Path(settings.exclude))  # so that a bad file is reported once, and at once
    check_folder(request.folder)
    inference = Inference(options, request)

    with without_native_stderr() if options.mask or options.logits else nullcontext():
        if options.watch:
            from shipdet_engine.archive.watch import watch

            for arrivals in watch(options.scenes):
                named = name_scenes(arrivals.present, request.folder)
                inference.run([s for s in named if s.origin in arrivals.ready], arrivals.faults)
        scenes, faults = find_scenes(options.scenes)
        tally = inference.run(name_scenes(scenes, request.folder), faults)
    if len(scenes) > 1 and not options.json:
        counts = ", ".join(f"{tally[state]} {state}" for state in ("done", "skipped", "failed"))
        print(f"{len(scenes)} scenes: {counts}")
    return 1 if faults or tally["failed"] else 0


class Inference:
    """Runs lists of scenes on one warm engine, and prints what comes of them."""

    def __init__(self, options: argparse.Namespace, request: Request) -> None:
        self._as_json, self._folder, self._bar = options.json, request.folder, ProgressBar()
        self._table = Table(options.table, request.folder) if options.table else None
        self._outcomes: Callable[[list[NamedScene]], Generator[Outcome, None, None]]
        engine = engine_options(options)
        if options.scheduler:
            from shipdet_engine.archive.cluster import run_on_cluster

            cluster = options.scheduler, engine, options.threads
            self._outcomes = partial(run_on_cluster, *cluster, request)
        else:
            show = self._bar.show if sys.stderr.isatty() else None
            self._outcomes = partial(run_locally, load_engine(**engine), request, on_progress=show)

    def run(self, scenes: list[NamedScene], faults: list[SceneError]) -> Counter[str]:
        if self._table:
            self._table.check(scenes)
        for fault in map(str, faults):
            self._print(Outcome(Origin.of(fault.partition(": ")[0]), error=fault))
        tally: Counter[str] = Counter()
        with closing(self._outcomes(scenes)) as outcomes:
            for outcome in outcomes:
                self._print(outcome)
                tally[outcome.status] += 1
                if self._table and outcome.record:
                    self._table.add(outcome.scene, outcome.record["outputs"]["csv"])
        # A run in which nothing worked must not empty an earlier table.
        if self._table and tally["done"] + tally["skipped"]:
            ships = counted(self._table.write(), "ship")
            if not self._as_json:
                print(printable(f"{ships} in all -> {self._table.path}"), flush=True)
        return tally

    def _print(self, outcome: Outcome) -> None:
        with self._bar.hidden():
            if outcome.error:
                complain(outcome.error)
            if self._as_json:
                print(json_line(outcome, self._folder), flush=True)
            elif not outcome.error:
                print(summary(outcome, self._folder), flush=True)
