"""Train or fine-tune a network on labelled scenes or patches. Run it again to resume."""

import argparse
from collections import deque
from dataclasses import fields
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm

from shipdet_engine.cli.options import (
    add_band_options,
    add_labelled_data,
    complain,
    counted,
    printable,
)
from shipdet_engine.errors import ShipdetError
from shipdet_engine.train.options import BUNDLED, LOSS_NAMES, RECIPE_NAMES, TrainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labelled_data(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    group = parser.add_argument_group("more data")
    for name, kind, text in (
        ("validate", "DATA", "default: the set's val list, or else a tenth of its scenes"),
        ("validate-empty", "SCENE", "scenes without ships, to count false alarms on"),
        ("empty", "SCENE", "sea and coast without ships: every speck there is a true negative"),
        ("land", "SCENE", "scenes without ships or sea: none is pasted into them"),
        ("unlabelled", "SCENE", "coast that may have boats: its specks stay out of the loss"),
        ("clouds", "SCENE", "pictures of cloud, to lay over the sea"),
    ):
        group.add_argument(f"--{name}", type=Path, nargs="+", default=[], metavar=kind, help=text)
    add_band_options(group)

    group = parser.add_argument_group("network")
    group.add_argument("--start", metavar="MODEL", help=f"a checkpoint to fine-tune, or {BUNDLED}")
    group.add_argument("--architecture", metavar="NAME", help="mtunet (default) or mpanet")
    group.add_argument(
        "--layout", nargs="+", default=[], metavar="KEY=N", help="as in tile=128 or depths=1,1,1,1"
    )
    group = parser.add_argument_group("recipe")
    group.add_argument("--recipe", choices=RECIPE_NAMES, default=TrainOptions.recipe)
    group.add_argument("--loss", choices=LOSS_NAMES, help="default: the recipe's")
    group.add_argument("--steps", type=int, metavar="N", help="default: the recipe's")
    group.add_argument("--rate", type=float, metavar="R", help="the peak learning rate")
    group.add_argument("--batch", type=int, metavar="N", help="crops in a step")
    group.add_argument("--crop", type=int, metavar="PX", help="one side for every crop")
    group.add_argument(
        "--span",
        type=float,
        nargs=2,
        default=TrainOptions.span,
        metavar=("FROM", "TO"),
        help="the part of the recipe that this run covers (default: 0 1)",
    )
    group.add_argument(
        "--checks",
        type=int,
        default=TrainOptions.checks,
        metavar="N",
        help="validations (default: 10)",
    )
    group.add_argument("--seed", type=int, default=TrainOptions.seed, metavar="N")


def run(options: argparse.Namespace) -> int:
    plan = TrainOptions(
        **{field.name: getattr(options, field.name) for field in fields(TrainOptions)}
    )
    try:
        import torch

        from shipdet_engine.train.folder import BEST
        from shipdet_engine.train.training import Training
    except ImportError as error:
        raise ShipdetError(
            f'train needs the build extra, pip install ".[build]" ({error})'
        ) from None

    torch.set_flush_denormal(True)  # tiny gradients would slow a CPU many times over
    training = Training(plan, options.output, complain)
    done, title = training.trainer.steps_done, training.trainer.network.title
    place = "GPU" if training.device == "cuda" else "CPU"
    learned, held_out = training.pieces
    pieces = f"{counted(learned, 'piece')} and {held_out:,} to validate on"
    state = "already finished" if done == training.steps else f"from step {done:,}"
    print(f"{title} on the {place}, {pieces}: {training.steps:,} steps" + f", {state}" * bool(done))
    losses: deque[float] = deque(maxlen=100)
    with tqdm(total=training.steps, initial=done, unit="step", leave=False, disable=None) as bar:
        for step in training:
            if step.loss is not None:
                losses.append(step.loss)
                bar.set_postfix(loss=f"{fmean(losses):.3g}", refresh=False)
                bar.update()
            if step.scores:
                loss = f", loss {fmean(losses):.3g}" if losses else ""
                with bar.external_write_mode():
                    print(_line(step.scores) + loss, flush=True)
    assert training.best
    print(printable(f"best at {_line(training.best)} -> {options.output / BEST}"))
    return 0


def _line(scores: dict[str, Any]) -> str:
    measures = f"Pd {scores['pd']:.1%}, Fa {scores['fa'] * 1e6:.1f}e-6, IoU {scores['iou']:.3f}"
    if pixels := scores.get("empty_pixels"):
        measures += f", {scores['empty_alarms'] / pixels * 1e6:.1f} alarms an empty megapixel"
    return f"step {scores['step']:,}: {measures}"
