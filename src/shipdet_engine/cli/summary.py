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
        *(
            [f"NOTHING SEARCHED: {cause}"]
            if (cause := record.get("not_searched"))
            else _how(record)
        ),
    ]
    if removed := record["counts"]["filtered_out"]:
        facts.insert(1, f"{removed:,} more removed by filters")
    if fill := record.get("fill"):
        facts.append(f"pixels of {' and '.join(f'{value:g}' for value in fill)} taken for fill")
    if scene["not_located"]:
        facts.append(f"pixel positions only ({scene['not_located']})")
    elif scene["pixel_size_m"]:
        facts.append(_pixel_size(record))
    return printable(f"{outcome.scene}: {', '.join(facts)} -> {folder / record['outputs']['csv']}")


def _pixel_size(record: RunRecord) -> str:
    """Records of release 0.1.0 have neither `resampled_to_m` nor a range."""
    text, engine = f"{_metres(record['scene']['pixel_size_m'])} pixels", record["engine"]
    if metres := record.get("resampled_to_m", record["settings"].get("resample")):
        text += f" resampled to {_metres(metres)}"
    if sizes := engine.get("pixel_range_m"):
        return f"{text} (model {sizes[0]:g} to {sizes[1]:g} m)"
    return text + (f" (model {engine['pixel_size_m']:g} m)" if engine["pixel_size_m"] else "")


def _metres(size: float) -> str:
    return f"{size:.3g} m" if size < 100 else f"{size:,.0f} m"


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
