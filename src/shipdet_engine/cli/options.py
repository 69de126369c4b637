"""Options and messages that several commands share."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from shipdet_engine.engine.backends import NAMES
from shipdet_engine.engine.grid import OVERLAP
from shipdet_engine.errors import OutputError, without_secrets
from shipdet_engine.format.manifest import FASTEST_FIRST
from shipdet_engine.storage import check_folder


def complain(message: str) -> None:
    print(f"shipdet-engine: {printable(without_secrets(message))}", file=sys.stderr)


def printable(text: str) -> str:
    """A file's name or content must not be able to move the cursor or break the line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def add_engine_options(parser: argparse.ArgumentParser, many_backends: bool = False) -> None:
    group = parser.add_argument_group("engine")
    group.add_argument(
        "--engine", type=Path, help="a folder from build (default: the bundled model)"
    )
    group.add_argument(
        "--fast", action="store_true", help="the fastest form that passed the agreement gate"
    )
    group.add_argument("--dense", action="store_true", help="compute every pixel, with no screen")
    backend: dict[str, Any] = {"action": "append"} if many_backends else {}
    group.add_argument("--backend", choices=NAMES, help="default: the fastest present", **backend)
    group.add_argument(
        "--precision", choices=FASTEST_FIRST, help="default: the fastest that the engine has"
    )
    group.add_argument("--batch", type=int, metavar="N", help="default: measured on a GPU, else 1")
    group.add_argument(
        "--threads", type=int, metavar="N", help="use at most N cores (default: all allowed)"
    )


def add_labelled_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="scenes with labels beside them, a folder with images/ and masks/, COCO or GeoJSON",
    )


def add_band_options(group: Any) -> None:
    group.add_argument("--band", metavar="N", help="the band's number from 1, or its name")
    group.add_argument(
        "--range", type=float, nargs=2, metavar=("LO", "HI"), help="the values of grey 0 and 255"
    )


def add_pixel_options(parser: argparse.ArgumentParser, overlap: bool = True) -> Any:
    group = parser.add_argument_group("pixels")
    add_band_options(group)
    group.add_argument(
        "--threshold", type=float, metavar="P", help="the least score of a ship's pixel"
    )
    if overlap:
        group.add_argument(
            "--overlap",
            type=int,
            default=OVERLAP,
            metavar="PX",
            help=f"of tiles (default: {OVERLAP})",
        )
    return group


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def engine_options(options: argparse.Namespace) -> dict[str, Any]:
    names = "engine", "backend", "precision", "batch", "fast", "dense"
    return {name: getattr(options, name) for name in names}


def check_output_file(path: Path) -> None:
    """Before the work, not after it."""
    if path.is_dir():
        raise OutputError(f"{path}: is a folder")
    check_folder(path.parent)


def table(lines: list[list[str]]) -> str:
    columns = list(zip(*lines, strict=True))
    widths = [max(map(len, column)) for column in columns]
    is_text = [any(cell[:1].isalpha() for cell in column[1:]) for column in columns]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if text else cell.rjust(width)
            for cell, width, text in zip(line, widths, is_text, strict=True)
        ).rstrip()
        for line in lines
    )


@contextmanager
def without_native_stderr() -> Iterator[None]:
    """libtiff prints a line of its own for each write that fails. Python's messages still show."""
    with os.fdopen(os.dup(2), "w", 1, errors="backslashreplace") as ours, redirect_stderr(ours):
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(ours.fileno(), 2)
