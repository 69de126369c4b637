"""What a screen did in one scene, as the run record gives it. docs/screen.md has its entries."""

from dataclasses import dataclass
from typing import TypedDict

from shipdet_engine.engine.network import Work


class AuditRecord(TypedDict):
    result: str
    tiles: int
    cells: int
    confident: int
    missed: int
    widened: int


class _IfItRan(TypedDict, total=False):
    windows: int
    tiles_skipped: int
    tiles_dense: int


class ScreenRecord(_IfItRan):
    share_computed: float
    audit: AuditRecord | None
    dense_because: str | None
    gate: str | None


@dataclass
class Findings:
    """Of some tiles. They add up."""

    tiles_skipped: int = 0
    tiles_audited: int = 0
    cells_audited: int = 0
    confident: int = 0
    missed: int = 0
    widened: int = 0


def dense_record(cause: str | None, gate: str | None) -> ScreenRecord:
    return ScreenRecord(share_computed=1.0, audit=None, dense_because=cause, gate=gate)


def screened_record(tiles: int, work: Work, found: Findings, gate: str | None) -> ScreenRecord:
    return ScreenRecord(
        share_computed=round(work.tiles / max(1, tiles), 5),
        windows=work.windows,
        tiles_skipped=found.tiles_skipped,
        tiles_dense=work.whole,
        audit=AuditRecord(
            result="failed" if found.missed else "passed",
            tiles=found.tiles_audited,
            cells=found.cells_audited,
            confident=found.confident,
            missed=found.missed,
            widened=found.widened,
        ),
        dense_because=None,
        gate=gate,
    )
