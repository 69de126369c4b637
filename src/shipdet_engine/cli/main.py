"""Picks the command, and turns any fault that the user can act on into one line."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from shipdet_engine.cli import bench, build, demo, doctor, infer, train
from shipdet_engine.cli import eval as evaluate
from shipdet_engine.cli.options import complain
from shipdet_engine.errors import ShipdetError
from shipdet_engine.version import __version__

COMMANDS = {
    "demo": demo,
    "infer": infer,
    "build": build,
    "bench": bench,
    "train": train,
    "eval": evaluate,
    "doctor": doctor,
}
INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="shipdet-engine", description="Finds tiny ships in infrared satellite scenes."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command.add_arguments(
            commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        )
    options = parser.parse_args(arguments)

    if arguments is None:
        # A polite kill then clears up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # OpenVINO's model converter is unused here, and takes most of the time of its import.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        return COMMANDS[options.command].run(options)
    except ShipdetError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    return 1
