"""List the drivers, libraries and backends here, and test each one."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", type=Path, help="the engine to test (default: the bundled model)"
    )


def run(options: argparse.Namespace) -> int:
    from shipdet_engine.cli.diagnosis import diagnose

    failed = False
    for finding in diagnose(options.engine):
        print(f"{finding.status:<7} {finding.subject:<17} {finding.detail}", flush=True)
        failed |= finding.status == "FAILED"
    return int(failed)
