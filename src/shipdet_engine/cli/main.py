"""Picks the command, and turns any fault that the user can act on into one line."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from shipdet_engine.errors import ShipdetError, without_secrets
from shipdet_engine.version import __version__

COMMANDS = ("demo", "infer", "build", "bench", "train", "eval", "doctor")
INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {without_secrets(message)} (see --help)\n")


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from shipdet_engine.cli.options import complain

        complain(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> int:
    """With no `arguments`, the process is ours, and is set up to start and end quickly."""
    if arguments is not None:
        return _run(arguments)
    # A polite kill then clears up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # OpenVINO's model converter is unused here, and takes most of the time of its import.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    # Else NumPy's import leaves a thread spinning on each core for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Imports make many objects and no garbage, and at exit the system frees everything at once.
    gc.set_threshold(100_000)
    status = _run(sys.argv[1:])
    gc.freeze()
    return status


def _run(arguments: Sequence[str]) -> int:
    logging.getLogger("shipdet_engine").handlers = [Notices()]
    try:
        options = _parser(arguments).parse_args(arguments)
        from shipdet_engine.kernels.device import limit_threads

        limit_threads(getattr(options, "threads", None))
        return _command(options.command).run(options)
    except ShipdetError as error:
        status, cause = 1, str(error)
    except OSError as error:
        status, cause = 1, f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except KeyboardInterrupt:
        status, cause = INTERRUPTED, "interrupted"
    logging.getLogger(__name__).error(cause)
    return status


def _parser(arguments: Sequence[str]) -> Parser:
    """Only the chosen command is imported."""
    parser = Parser(
        prog="shipdet-engine", description="Finds tiny ships in infrared satellite scenes."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        command = _command(name)
        command.add_arguments(
            commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        )
    return parser


def _command(name: str) -> ModuleType:
    match name:
        case "demo":
            from shipdet_engine.cli import demo

            return demo
        case "infer":
            from shipdet_engine.cli import infer

            return infer
        case "build":
            from shipdet_engine.cli import build

            return build
        case "bench":
            from shipdet_engine.cli import bench

            return bench
        case "train":
            from shipdet_engine.cli import train

            return train
        case "eval":
            from shipdet_engine.cli import eval

            return eval
        case _:
            from shipdet_engine.cli import doctor

            return doctor
