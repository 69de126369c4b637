"""Everything besides the engine and the pixels that decides a scene's ships."""

import math
import operator
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from shipdet_engine.engine.grid import LEAST_OVERLAP, MOST_OVERLAP, OVERLAP
from shipdet_engine.errors import SettingsError
from shipdet_engine.scene.acquisition import in_utc

WIDEST_SHORE = 200_000


def converted(name: str, value: Any, convert: Callable[[Any], Any], kind: str) -> Any:
    """As a plain Python value, which the kernels and JSON take and NumPy's scalars are not."""
    try:
        return convert(value)
    except (TypeError, ValueError, OverflowError):
        raise SettingsError(f"{name} {value!r:.60}: must be {kind}") from None


def _numbers(count: int, values: Any) -> tuple[float, ...]:
    if isinstance(values, str) or len(numbers := tuple(map(float, values))) != count:
        raise ValueError
    return numbers


WHOLE_NUMBER = operator.index, "a whole number"
KINDS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "band": (
        lambda band: band if isinstance(band, str) else operator.index(band),
        "a number or a name",
    ),
    "range": (partial(_numbers, 2), "two numbers, LO and HI"),
    "bbox": (partial(_numbers, 4), "four numbers: west, south, east and north"),
    "exclude": (Path, "the path of a file"),
    "overlap": WHOLE_NUMBER,
    **dict.fromkeys(("threshold", "resample", "shore", "nodata"), (float, "a number")),
    **dict.fromkeys(("min_area", "max_area", "min_length", "max_length"), (float, "a number")),
}


@dataclass(frozen=True)
class Settings:
    """Each field is the `infer` option of the same name; see docs/infer.md."""

    band: int | str | None = None
    range: tuple[float, float] | None = None
    threshold: float | None = None
    overlap: int = OVERLAP
    resample: float | None = None
    bbox: tuple[float, float, float, float] | None = None
    exclude: str | Path | None = None
    min_area: float | None = None
    max_area: float | None = None
    min_length: float | None = None
    max_length: float | None = None
    shore: float | None = None
    time: str | None = None
    nodata: float | None = None

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "Settings":
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            raise SettingsError(f"{unknown[0]}: is not one of the settings: {', '.join(names)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, (convert, kind) in KINDS.items():
            if (value := getattr(self, name)) is not None or name == "overlap":
                object.__setattr__(self, name, converted(name, value, convert, kind))
        if self.nodata is not None and not math.isfinite(self.nodata):
            raise SettingsError(f"nodata {self.nodata}: NaN and infinity always are; leave it out")
        if self.range is not None and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise SettingsError(f"range {self.range}: LO must be a number below HI")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise SettingsError(f"threshold {self.threshold}: must be between 0 and 1")
        if not LEAST_OVERLAP <= self.overlap <= MOST_OVERLAP:
            raise SettingsError(
                f"overlap {self.overlap}: must be {LEAST_OVERLAP} to {MOST_OVERLAP}"
            )
        if self.resample is not None and not 0 < self.resample < math.inf:
            raise SettingsError(f"resample {self.resample}: must be a size in metres")
        if self.bbox is not None:
            west, south, east, north = self.bbox
            if not (-90 <= south < north <= 90 and abs(west) <= 180 >= abs(east) and west != east):
                raise SettingsError(
                    f"bbox {self.bbox}: must be west, south, east, north in degrees"
                )
        if self.shore is not None and not (self.exclude and 0 <= self.shore <= WIDEST_SHORE):
            cause = f"must be 0 to {WIDEST_SHORE:,} metres, and needs --exclude"
            raise SettingsError(f"shore {self.shore}: {cause}")
        if self.time is not None:
            if not (time := in_utc(str(self.time))):
                raise SettingsError(f"time {self.time}: must be written as 2023-06-01T10:38:21Z")
            object.__setattr__(self, "time", time)
        for size, (least, most) in self.size_limits.items():
            if not 0 <= least <= most or least == math.inf:
                raise SettingsError(f"{size} from {least} to {most}: no ship could be that size")

    @property
    def size_limits(self) -> dict[str, tuple[float, float]]:
        """The limits that are set, by the column that they apply to."""
        limits = {
            "area_px": (self.min_area, self.max_area),
            "length_m": (self.min_length, self.max_length),
        }
        return {
            column: (least or 0, math.inf if most is None else most)
            for column, (least, most) in limits.items()
            if (least, most) != (None, None)
        }

    @property
    def needing_a_place(self) -> list[str]:
        names = "resample", "bbox", "exclude", "min_length", "max_length"
        return [name.replace("_", "-") for name in names if getattr(self, name) is not None]

    def as_record(self) -> dict[str, Any]:
        unset = None, math.inf  # JSON has no infinity, which as a size is no limit
        record = {name: value for name, value in asdict(self).items() if value not in unset}
        if self.exclude is not None:
            from shipdet_engine.scene.shapes import fingerprint

            path = Path(self.exclude)
            record["exclude"] = {"path": str(path.resolve()), "sha256": fingerprint(path)}
        return record
