"""Turn a checkpoint into an engine folder, checked against the PyTorch reference."""

import argparse
from pathlib import Path

from shipdet_engine.builder import build
from shipdet_engine.cli.options import add_pixel_options, agreement_text, printable
from shipdet_engine.recipe import BACKENDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, nargs="?", metavar="MODEL", help="default: the bundled model"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="ENGINE")
    parser.add_argument(
        "--precision",
        choices=list(BACKENDS),
        default="fp16",
        help="the lowest precision to include; fp32 always is (default: fp16)",
    )
    parser.add_argument(
        "--calib",
        type=Path,
        nargs="+",
        default=[],
        metavar="SCENE",
        help="check on these scenes, and not only on a generated tile",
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
        kept = f"; kept in fp32: {', '.join(graph.fp32_parts)}" if graph.fp32_parts else ""
        gate = f"gate {agreement_text(graph.gate)}, on {graph.gate['on']}"
        print(f"{graph.precision}: error {graph.gate['error']:.1e}; {gate}{kept}")
    print(printable(f"built {engine.folder}"))
    return 0
