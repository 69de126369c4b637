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
    if not screen:
        return [runtime]
    if screen["dense_because"] or not (audit := screen["audit"]):
        return [runtime, f"run dense ({screen['dense_because']})"]
    found = "no missed ship"
    if audit["missed"]:
        found = f"{counted(audit['missed'], 'missed ship')} and widened the search"
    return [
        f"{runtime} screened",
        f"{screen['share_computed']:.1%} computed",
        f"audit found {found}",
    ]
