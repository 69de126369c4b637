"""Landsat 4 to 9 products of levels 1 and 2: a GeoTIFF for each band, beside NAME_MTL.txt."""

import posixpath
import re

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.acquisition import first_time, time_in_names
from shipdet_engine.scene.products.band import Band, choose_band
from shipdet_engine.scene.products.packaging import Package

NAME = re.compile(r"L[COTEM](0\d_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_\d\d_\w\w|\d{14}[A-Z]{3}\d\d)")
METADATA = re.compile(r"(L[COTEM]\d[\w-]{0,80})_MTL\.(?:txt|TXT)", re.ASCII)
BAND_FILE = r"_(?:S[RT]_)?(B\d\d?(?:_VCID_[12])?)\.TIFF?"
PART = re.compile(rf"({BAND_FILE}|_thumb_(large|small)\.jpeg)$", re.IGNORECASE)
NEAR_INFRARED = {"OLI_TIRS": "B5", "OLI": "B5", "ETM": "B4", "TM": "B4", "MSS": "B4"}


def name_of(package: Package, metadata: str) -> str:
    return posixpath.basename(metadata)[: -len("_MTL.txt")]


def band_of(package: Package, metadata: str, wanted: int | str | None) -> Band:
    text = package.read(metadata).decode(errors="replace")
    # Level 2 goes on to repeat level 1's entries under the same keys, so the first of each counts.
    entries = dict(reversed(re.findall(r'(\w+) = "?([^"\r\n]*)', text)))
    if wanted is None and not (wanted := NEAR_INFRARED.get(entries.get("SENSOR_ID", ""))):
        cause = "names no sensor with a near-infrared band; choose a band with --band"
        raise SceneError(f"{package.path}: its {metadata} {cause}")
    pattern = re.escape(metadata[: -len("_MTL.txt")]) + BAND_FILE
    matches = (re.fullmatch(pattern, name, re.IGNORECASE) for name in package.sizes)
    files = {match[1].upper(): match[0] for match in matches if match}
    name = choose_band(str(package.path), files, wanted)

    time = f"{entries.get('DATE_ACQUIRED')}T{entries.get('SCENE_CENTER_TIME')}"
    acquired = first_time([("SCENE_CENTER_TIME", time)]) or time_in_names(metadata)
    for quantity, key in (
        ("temperature", f"TEMPERATURE_{{}}_BAND_ST_{name}"),
        ("reflectance", f"REFLECTANCE_{{}}_BAND_{name[1:]}"),
        ("radiance", f"RADIANCE_{{}}_BAND_{name[1:]}"),
    ):
        gain, offset = (entries.get(key.format(part)) for part in ("MULT", "ADD"))
        if gain and offset:
            return Band(
                name, files[name], [metadata], acquired, 0, 0, quantity, float(gain), float(offset)
            )
    return Band(name, files[name], [metadata], acquired)
