"""When a scene was taken. The date on which a file was saved is never taken for it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timezone
from typing import Any

Acquired = dict[str, str]  # "time" in UTC, and the "tag" or other source that it came from

# (metadata domain, tag), the most specific first
TAGS = (
    ("IMAGERY", "ACQUISITIONDATETIME"),
    ("ENVI", "ACQUISITION_TIME"),
    (None, "ACQUISITIONDATETIME"),
    (None, "ACQUISITION_TIME"),
    (None, "SENSING_TIME"),
    (None, "PRODUCT_START_TIME"),
)
NAMES = (
    r"S2[A-D]_MSIL(?:1C|2A)_(\d{8})T(\d{6})",  # a Sentinel-2 product
    r"T\d\d[A-Z]{3}_(\d{8})T(\d{6})",  # one of its bands
    r"S2[A-D]_T?\d\d?[A-Z]{3}_(\d{8})(?:T(\d{6}))?_",  # its cloud-optimised copies
    r"L[COTEM]0[1-9]_L[12][A-Z]{2}_\d{6}_(\d{8})()_",  # Landsat, whose names have no time of day
    r"(\d{8})_(\d{6})_(?:\d\d_)?[0-9a-f]{4}_[13][AB]_",  # PlanetScope
)
STAMP = re.compile(
    r"(\d{4})[-:]?(\d\d)[-:]?(\d\d)"
    r"(?:[T ](\d\d):?(\d\d)(?::?(\d\d)(?:[.,]\d+)?)? ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?)?)?",
    re.IGNORECASE,
)


def in_utc(text: str) -> str | None:
    """An ISO 8601 time in UTC, which is assumed where it has no zone. A date stays a date."""
    if match := STAMP.fullmatch(text.strip()):
        with suppress(ValueError, OverflowError):
            if match[4] is None:
                return date(*map(int, match.groups()[:3])).isoformat()
            *fields, hours, minutes = match.groups("00")
            stamp = "{}-{}-{}T{}:{}:{}".format(*fields) + f"{'+' * (not match[7])}{hours}:{minutes}"
            return f"{datetime.fromisoformat(stamp).astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    return None


def first_time(candidates: Iterable[tuple[str, str | None]]) -> Acquired | None:
    """Of pairs of a source and its text."""
    for tag, text in candidates:
        if time := in_utc(text or ""):
            return {"time": time, "tag": tag}
    return None


def time_in_tags(dataset: Any) -> Acquired | None:
    def text_of(domain: str | None, tag: str) -> str:
        text = {key.upper(): text for key, text in dataset.tags(ns=domain).items()}.get(tag, "")
        # GDAL gives 1970 for a vendor's file that it did not understand. Some list several times.
        return "" if text.startswith("1970-01-01") else text.partition(";")[0]

    return first_time((tag, text_of(domain, tag)) for domain, tag in TAGS)


def time_in_names(*names: str) -> Acquired | None:
    found = (re.search(rf"(?<![^\W_]){pattern}", name) for name in names for pattern in NAMES)
    return first_time(("name", "T".join(filter(None, each.groups()))) for each in found if each)
