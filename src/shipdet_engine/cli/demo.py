"""Make a small scene, find its ships, and draw them."""

import argparse
from pathlib import Path

from shipdet_engine.cli.summary import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("shipdet-demo"),
        metavar="DIR",
        help="default: shipdet-demo",
    )


def run(options: argparse.Namespace) -> int:
    from shipdet_engine.cli.demo_scene import run_demo

    demo = run_demo(options.output)
    assert demo.outcome.record
    print(summary(demo.outcome, options.output))
    print(f"Found {demo.found} of the {demo.placed} ships that were drawn in this made-up scene.")
    for kind, name in demo.outcome.record["outputs"].items():
        print(f"  {kind:<9} {options.output / name}")
    print(f"  {'picture':<9} {demo.picture}")
    return 0
