"""The line that `infer --json` prints for each scene."""

import json
from pathlib import Path

from shipdet_engine.archive.outputs import RECORD
from shipdet_engine.archive.scene_run import Outcome


def json_line(outcome: Outcome, folder: Path) -> str:
    record, outputs = outcome.record, {}
    if record:
        names = record["outputs"] | {RECORD: record["outputs"]["csv"].removesuffix("csv") + RECORD}
        outputs = {kind: str(folder / name) for kind, name in names.items()}
    line = {
        "scene": str(outcome.scene),
        "status": outcome.status,
        "error": outcome.error,
        "ships": record["counts"]["ships"] if record else None,
        "seconds": record["seconds"]["total"] if record else None,
        "outputs": outputs,
    }
    return json.dumps(line)
