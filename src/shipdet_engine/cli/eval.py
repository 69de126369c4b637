"""Score an engine on labelled scenes or patches, beside the top-hat baseline."""

import argparse
import json
from pathlib import Path
from typing import Any

from shipdet_engine.cli.options import (
    add_engine_options,
    add_labelled_data,
    add_pixel_options,
    check_output_file,
    complain,
    counted,
    engine_options,
    table,
)
from shipdet_engine.detector import load_engine
from shipdet_engine.errors import SceneError, ShipdetError
from shipdet_engine.scene.settings import Settings
from shipdet_engine.storage import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled_data(parser)
    parser.add_argument(
        "--split", metavar="NAME", help="which of a set's lists (default: test, if it has lists)"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="write the curves and each image's scores"
    )
    parser.add_argument("--roc", type=Path, metavar="FILE", help="draw the ROC curves, as a PNG")
    parser.add_argument(
        "--gate", action="store_true", help="also run dense fp32, and judge agreement with it"
    )
    add_engine_options(parser)
    add_pixel_options(parser)


def run(options: argparse.Namespace) -> int:
    try:
        from tqdm import tqdm

        from shipdet_engine.bench.evaluation import Evaluation
        from shipdet_engine.data.labelled import find_pairs

        if options.roc:
            from shipdet_engine.bench.roc import roc_picture
    except ImportError as error:
        raise ShipdetError(
            f'eval needs the build extra, pip install ".[build]" ({error})'
        ) from None

    settings = Settings(options.band, options.range, options.threshold, options.overlap)
    pairs = find_pairs(options.data, options.split, options.band)
    for path in filter(None, (options.json, options.roc)):
        check_output_file(path)
    loaded, reference = load_engine(**engine_options(options)), None
    screened = not loaded.why_dense(settings.threshold)
    if options.gate and (loaded.graph.precision != "fp32" or screened):
        exact: dict[str, Any] = {"precision": "fp32", "dense": True}
        reference = load_engine(**engine_options(options) | exact)

    curves = bool(options.json or options.roc)
    evaluation = Evaluation(loaded, settings, reference, curves)
    for pair in tqdm(pairs, unit="image", leave=False, disable=None):
        if cause := evaluation.add(pair):
            complain(cause)
    record = evaluation.as_record()
    if not record["images"]:
        raise SceneError(f"{options.data[0]}: holds no image with a mask that fits it")
    print(as_text(record))
    if curves and screened:
        print("The ROC curves ran dense: a screen holds only from its own threshold up.")
    if options.json:
        write_atomically(options.json, json.dumps(record, indent=2).encode() + b"\n")
    if options.roc:
        write_atomically(options.roc, roc_picture(record["roc"]))
    return 0


def as_text(record: dict[str, Any]) -> str:
    lines = [["", "found", "Pd", "Fa 1e-6", "IoU", "nIoU", "F1"]]
    for name, score in record["scores"].items():
        detections = (
            f"{score['found']}/{score['ships']}",
            f"{score['pd']:.1%}",
            f"{score['fa'] * 1e6:.1f}",
        )
        lines.append([name, *detections, *(f"{score[key]:.3f}" for key in ("iou", "niou", "f1"))])
    heading = f"{counted(len(record['images']), 'image')}, at threshold {record['threshold']}"
    gate = f"\ngate {record['gate']['summary']}" if record["gate"] else ""
    dense = "".join(
        f"\n{count} of {len(record['images'])} ran dense: {cause}"
        for cause, count in record["ran_dense"].items()
    )
    return f"{heading}\n{table(lines)}{gate}{dense}"
