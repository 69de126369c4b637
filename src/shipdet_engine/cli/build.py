"""Turn a checkpoint or an ONNX network into an engine folder, checked against its reference."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from shipdet_engine.builder import build
from shipdet_engine.cli.options import add_pixel_options, printable
from shipdet_engine.export.onnx_options import ENDINGS, OnnxOptions
from shipdet_engine.format.manifest import FASTEST_FIRST
from shipdet_engine.format.screen import BlockTuning, ScreenTuning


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
        "--screen", action="store_true", help="compute only where ships can be; needs --calib"
    )
    for name, text in (
        ("calib", "scenes with ships: they fit int8 and the screen, or else check fp16"),
        ("validate", "other scenes to judge by (default: some of --calib are held out)"),
    ):
        parser.add_argument(
            f"--{name}", type=Path, nargs="+", default=[], metavar="SCENE", help=text
        )
    parser.add_argument(
        "--pixel-size", type=float, metavar="METRES", help="that the model was trained at"
    )
    parser.add_argument(
        "--pixel-range",
        type=float,
        nargs=2,
        metavar=("FINEST", "COARSEST"),
        help="pixel sizes that it knows; other scenes are resampled",
    )
    add_pixel_options(parser, overlap=False)

    group = parser.add_argument_group("for an .onnx MODEL, which gets (grey - mean) / deviation")
    for name in ("mean", "deviation"):
        text = "in grey levels of 0 to 255: one, or one for each channel"
        group.add_argument(f"--{name}", type=float, nargs="+", metavar="G", help=text)
    group.add_argument(
        "--channel", type=int, metavar="N", help="of the ships in its output, from 0"
    )
    group.add_argument("--ends-in", choices=ENDINGS, help="class-scores still need their softmax")
    group.add_argument("--output-name", metavar="NAME", help="if it has several outputs")
    group.add_argument("--tile", type=int, metavar="PX", help="if it takes any size (default: 512)")


def run(options: argparse.Namespace) -> int:
    names = ["precision", "screen", "calib", "validate", "threshold", "band", "range"]
    names += ["pixel_size", "pixel_range"]
    chosen = {name: getattr(options, name) for name in (*names, *asdict(OnnxOptions()))}
    with tqdm(bar_format="{elapsed} {desc}", leave=False, disable=None) as status:
        chosen["say"] = lambda step: status.set_description_str(printable(step))
        engine = build(options.model, options.output, **chosen)
    if remark := engine.manifest.network.get("remark"):
        print(printable(f"{options.model}: {remark}"))
    screen = engine.manifest.screen
    for graph in engine.manifest.dense_graphs:
        assert graph.gate
        print(f"{graph.precision} for {', '.join(graph.backends)}")
        print(f"  gate {graph.gate['summary']}; on {graph.gate['on']}")
        for precision, parts in (("fp32", graph.fp32_parts), ("floating point", graph.float_parts)):
            if parts:
                print(f"  kept in {precision}: {', '.join(parts)}")
        if screen:
            print(_screened(screen.rules[graph.file]))
    for form, tuning in screen.blocks.items() if screen else ():
        print(f"fp32 for halide, {form}", _in_blocks(tuning), sep="\n")
    print(printable(f"built {engine.folder}"))
    return 0


def _screened(rules: ScreenTuning) -> str:
    how = f"windows with a halo of {rules.halo}" if rules.window else "whole tiles"
    return _with_gate(how + ", and dense where in doubt" * bool(rules.doubt), rules.gate)


def _in_blocks(tuning: BlockTuning) -> str:
    how = f"blocks with halos of {tuning.encoder} and {tuning.decoder}"
    how += ", and the true context" * tuning.true_context
    return _with_gate(how if tuning.encoder else "exact blocks", tuning.gate)


def _with_gate(how: str, gate: dict[str, Any] | None) -> str:
    assert gate
    share = f"{gate['share_computed']:.0%} of {gate['on']}"
    return f"  screened in {how}\n    gate {gate['summary']}; computing {share}"
