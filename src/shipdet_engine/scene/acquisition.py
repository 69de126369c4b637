"""When a scene was taken, where its file says."""

import re
from datetime import datetime, timezone
from typing import Any

# (metadata domain, tag), the most specific first. The last is often the time of saving instead.
TAGS = (
    ("IMAGERY", "ACQUISITIONDATETIME"),
    ("ENVI", "ACQUISITION_TIME"),
    (None, "ACQUISITIONDATETIME"),
    (None, "ACQUISITION_TIME"),
    (None, "SENSING_TIME"),
    (None, "PRODUCT_START_TIME"),
    (None, "TIFFTAG_DATETIME"),
)
STAMP = re.compile(
    r"(\d{4})[-:]?(\d\d)[-:]?(\d\d)[T ](\d\d):?(\d\d):?(\d\d)[.\d]* ?([+-]\d\d)?:?(\d\d)?"
)


def acquisition_time(dataset: Any) -> dict[str, str] | None:
    """The time in UTC, which is assumed where no zone is given, and the tag that it came from."""
    for domain, tag in TAGS:
        tags = {key.upper(): text for key, text in dataset.tags(ns=domain).items()}
        if match := STAMP.match(tags.get(tag, "").strip()):
            *fields, hours, minutes = match.groups()
            stamp = "{}-{}-{}T{}:{}:{}".format(*fields) + f"{hours or '+00'}:{minutes or '00'}"
            try:
                time = datetime.fromisoformat(stamp).astimezone(timezone.utc)
            except (ValueError, OverflowError):
                continue
            return {"time": f"{time:%Y-%m-%dT%H:%M:%SZ}", "tag": tag}
    return None
