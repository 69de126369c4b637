"""Time a whole scene, beside PyTorch and the other runtimes that are installed."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from shipdet_engine.cli.options import (
    add_engine_options,
    add_pixel_options,
    check_output_file,
    printable,
    table,
)
from shipdet_engine.errors import SettingsError
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import write_atomically

LARGEST_SIZE = 40_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scene", type=Path, nargs="?", metavar="SCENE", help="default: a generated one"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument(
        "--size", type=int, default=10_000, metavar="PX", help="of the generated scene"
    )
    parser.add_argument(
        "--sample",
        type=int,
        default=8,
        metavar="TILES",
        help="that each peer runs; 0 leaves the peers out (default: 8)",
    )
    parser.add_argument("--model", type=Path, help="the checkpoint of --engine, for the peers")
    parser.add_argument(
        "--true-context", action="store_true", help="add a row whose screen runs the ViTs too"
    )
    add_engine_options(parser, many_backends=True)
    add_pixel_options(parser)


def run(options: argparse.Namespace) -> int:
    from shipdet_engine.bench.suite import Bench, run_bench

    if not 0 < options.size <= LARGEST_SIZE or options.sample < 0:
        raise SettingsError(f"--size must be 1 to {LARGEST_SIZE}, and --sample 0 or more")
    if options.json:
        check_output_file(options.json)
    names = "scene", "size", "engine", "model", "precision", "batch", "sample", "fast", "dense"
    bench = Bench(
        settings=Settings(options.band, options.range, options.threshold, options.overlap),
        true_context=options.true_context,
        backends=tuple(options.backend or [None]),
        **{name: getattr(options, name) for name in names},
    )
    report = run_bench(bench, lambda step: print(f"timing {step}", file=sys.stderr, flush=True))
    print(as_text(report))
    if options.json:
        write_atomically(options.json, json.dumps(report, indent=2).encode() + b"\n")
    return 0


def as_text(report: dict[str, Any]) -> str:
    rows = report["rows"]
    size = f"{report['width']} x {report['height']}, {report['tiles']} tiles"
    heading = [
        *(
            "",
            "setting",
            "s/scene",
            "x ours",
            "Mpx/s",
            "tile ms",
            "p99 ms",
            "start-up s",
            "process s",
            "peak MB",
        ),
        *("tiles run", "against the reference"),
    ]
    parts = [
        printable(f"{report['scene']}: {size}; {rows[0]['runtime']}"),
        table([heading, *(_cells(row, rows[0]["seconds"]) for row in rows)]),
        f"No peers: {report['no_peers']}."
        if report["no_peers"]
        else "A peer's scene is its median time a tile, times the tiles, plus dense labelling.",
        *(
            f"{row['name']}, against fp32 on the whole scene: {row['against_fp32']['summary']}"
            for row in rows
            if "against_fp32" in row
        ),
        *(f"{name} failed: {printable(cause)}" for name, cause in report["failed"].items()),
        *(
            _stages(row, report["labelling"]["shipdet-engine"]["seconds"])
            for row in rows
            if "stages" in row
        ),
        table(
            [["labelling", "ms", "blobs"]]
            + [
                [name, f"{each['seconds'] * 1e3:.1f}", str(each["blobs"])]
                for name, each in report["labelling"].items()
            ]
        ),
    ]
    return "\n\n".join(parts)


def _cells(row: dict[str, Any], our_seconds: float) -> list[str]:
    return [
        row["name"],
        row["setting"],
        f"{row['seconds']:.4g}",
        f"{row['seconds'] / our_seconds:.2f}",
        f"{row['megapixels_per_second']:.3g}",
        *(f"{seconds * 1e3:.4g}" if seconds else "" for seconds in row["tile_latency"].values()),
        f"{row['start_up_seconds']:.1f}",
        f"{row['process_seconds']:.2f}" if "process_seconds" in row else "",
        f"{row['peak_memory_mb']:.0f}" if row["peak_memory_mb"] else "",
        str(row["tiles_run"]),
        row["agreement"]["summary"] if "agreement" in row else "",
    ]


def _stages(row: dict[str, Any], labelling_seconds: float) -> str:
    lines = [[row["name"], "s", "floor s", "share reached"]]
    for stage, seconds in row["stages"].items():
        floor = row["floors"].get(stage, {}).get("seconds")
        reached = [f"{floor:.3g}", f"{floor / seconds:.0%}"] if floor and seconds else ["", ""]
        lines.append([stage, f"{seconds:.3g}", *reached])
    rates = f"{row['rates']['flops'] / 1e9:.0f} GFLOP/s and {row['rates']['bytes'] / 1e9:.0f} GB/s"
    notes = [
        f"Floors are for {row['rates']['precision']} at {rates}, as measured here.",
        f"Our kernels alone: {(row['gather_alone_seconds'] + labelling_seconds) * 1e3:.1f} ms.",
    ]
    if screen := row["screen"]:
        share, audit = screen["share_computed"], screen["audit"]["result"]
        notes.append(f"The screen computed {share:.1%}, and its audit {audit}.")
    if row["gpu_memory_mb"]:
        notes.append(f"GPU memory in use: {row['gpu_memory_mb']:.0f} MB.")
    if row["joules"]:
        notes.append(f"Energy: {row['joules']:.3g} J a scene.")
    return table(lines) + "\n" + " ".join(notes)
