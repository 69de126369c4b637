"""Turn a checkpoint into an engine folder, checked against the PyTorch reference."""

import argparse
from pathlib import Path

from shipdet_engine.builder import build
from shipdet_engine.cli.options import add_pixel_options, printable
from shipdet_engine.engine.folder import FASTEST_FIRST


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, nargs="?", metavar="MODEL", help="default: the bundled model"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="ENGINE")
    parser.add_argument(
        "--precision",
        choices=FASTEST_FIRST,
        default="fp16",
        help="the lowest precision to include; int8 needs --calib (default: fp16)",
    )
    parser.add_argument(
        "--calib",
        type=Path,
        nargs="+",
        default=[],
        metavar="SCENE",
        help="scenes with ships: they calibrate int8, or else check fp16",
    )
    parser.add_argument(
        "--pixel-size", type=float, metavar="METRES", help="that the model was trained at"
    )
    add_pixel_options(parser, overlap=False)


def run(options: argparse.Namespace) -> int:
    names = "precision", "calib", "threshold", "pixel_size", "band", "range"
    engine = build(
        options.model, options.output, **{name: getattr(options, name) for name in names}
    )
    for graph in engine.manifest.graphs:
        assert graph.gate
        print(f"{graph.precision} for {', '.join(graph.backends)}")
        print(f"  gate {graph.gate['summary']}; on {graph.gate['on']}")
        for precision, parts in (("fp32", graph.fp32_parts), ("floating point", graph.float_parts)):
            if parts:
                print(f"  kept in {precision}: {', '.join(parts)}")
    print(printable(f"built {engine.folder}"))
    return 0
