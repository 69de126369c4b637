"""Find the ships in scenes."""

import argparse
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import fields
from pathlib import Path

from tqdm import tqdm

from shipdet_engine.archive.cluster import run_on_cluster
from shipdet_engine.archive.local import run_locally
from shipdet_engine.archive.scene_run import Outcome, Request
from shipdet_engine.cli.options import (
    add_engine_options,
    add_pixel_options,
    complain,
    engine_options,
    printable,
    without_native_stderr,
)
from shipdet_engine.cli.summary import summary
from shipdet_engine.detector import load_engine
from shipdet_engine.scene.listing import list_scenes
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
        "scenes", type=Path, nargs="+", metavar="SCENE", help="a raster, or a folder of them"
    )
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="DIR", help="default: here"
    )
    for option, (_, text) in EXTRAS.items():
        group.add_argument(f"--{option}", action="store_true", help=text)
    group.add_argument("--force", action="store_true", help="redo scenes that are already finished")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread the scenes over this Dask cluster"
    )
    add_engine_options(parser)
    add_pixel_options(parser).add_argument(
        "--resample", type=float, metavar="METRES", help="search at this ground pixel size"
    )
    group = parser.add_argument_group("filters")
    group.add_argument(
        "--bbox", type=float, nargs=4, metavar=tuple("WSEN"), help="only here, in degrees"
    )
    group.add_argument(
        "--exclude", type=Path, metavar="FILE", help="land and platforms, as GeoJSON"
    )
    for size, unit in (("area", "PX"), ("length", "METRES")):
        for end in ("min", "max"):
            group.add_argument(f"--{end}-{size}", type=float, metavar=unit)


def run(options: argparse.Namespace) -> int:
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    extras = tuple(kind for option, (kind, _) in EXTRAS.items() if getattr(options, option))
    request = Request(options.output, settings, extras, options.force)
    scenes, faults = list_scenes(options.scenes)
    for fault in faults:
        complain(str(fault))
    if settings.exclude:
        from shipdet_engine.scene.area import read_shapes

        read_shapes(Path(settings.exclude))  # so that a bad file is reported once, and at once
    check_folder(request.folder)

    tally: Counter[str] = Counter()
    quiet = without_native_stderr() if options.mask or options.logits else nullcontext()
    with quiet, closing(_outcomes(options, request, scenes)) as outcomes:
        for outcome in outcomes:
            if outcome.error:
                complain(outcome.error)
            else:
                print(summary(outcome, request.folder), flush=True)
            tally["failed" if outcome.error else "skipped" if outcome.skipped else "done"] += 1
    if len(scenes) > 1:
        counts = ", ".join(f"{tally[state]} {state}" for state in ("done", "skipped", "failed"))
        print(f"{len(scenes)} scenes: {counts}")
    return 1 if faults or tally["failed"] else 0


def _outcomes(
    options: argparse.Namespace, request: Request, scenes: list[Path]
) -> Generator[Outcome, None, None]:
    engine = engine_options(options)
    if options.scheduler:
        yield from run_on_cluster(options.scheduler, engine, request, scenes)
        return
    bars: list[tqdm] = []

    def show(scene: Path, passed: int, tiles: int) -> None:
        if not bars:
            name = printable(scene.name)
            bars.append(tqdm(desc=name, total=tiles, unit="tile", leave=False, smoothing=0))
        bars[0].update(passed - bars[0].n)

    outcomes = run_locally(
        load_engine(**engine), request, scenes, show if sys.stderr.isatty() else None
    )
    for outcome in outcomes:
        if bars:
            bars.pop().close()
        yield outcome
