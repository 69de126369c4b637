"""The line that `infer` prints for each scene."""

from pathlib import Path

from shipdet_engine.archive.scene_run import Outcome
from shipdet_engine.cli.options import counted, printable
from shipdet_engine.results.record import RunRecord


def summary(outcome: Outcome, folder: Path) -> str:
    assert outcome.record
    record, scene = outcome.record, outcome.record["scene"]
    ships = counted(record["counts"]["ships"], "ship")
    facts = [
        f"{ships}, finished earlier"
        if outcome.skipped
        else f"{ships} in {record['seconds']['total']:.2f} s",
        *_how(record),
    ]
    if scene["not_located"]:
        facts.append(f"pixel positions only ({scene['not_located']})")
    elif scene["pixel_size_m"]:
        searched, trained = record["settings"].get("resample"), record["engine"]["pixel_size_m"]
        size = f"{scene['pixel_size_m']:.3g} m pixels" + (f" as {searched:g} m" if searched else "")
        facts.append(size + (f" (model {trained:g} m)" if trained else ""))
    return printable(f"{outcome.scene}: {', '.join(facts)} -> {folder / record['outputs']['csv']}")


def _how(record: RunRecord) -> list[str]:
    runtime, screen = f"{record['backend']} {record['precision']}", record["screen"]
    if screen and not screen["dense_because"]:
        share = f"{screen['share_computed']:.1%} computed"
        tiles, ships = screen["audit"]["tiles"], screen["audit"]["confident"]
        audit = (
            f"audit of {counted(tiles, 'tile')} kept {ships} of {ships}"
            if tiles
            else "no audit needed"
        )
        return [f"{runtime} screened (gate {screen['gate']})", share, audit]
    dense = runtime + f" (gate {record['gate']})" * (record["precision"] == "int8")
    if not screen:
        return [dense]
    return [dense, f"{'redone' if screen['audit'] else 'run'} dense ({screen['dense_because']})"]
