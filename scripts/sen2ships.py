"""Which of the public scenes serve for what. docs/model.md says where they come from."""

from pathlib import Path

import numpy as np
from PIL import Image

TRAINING = (
    *("algiers", "athens", "busan", "casablanca", "klang"),
    *("los_angeles", "qingdao", "san_francisco", "santos"),
)
VALIDATION = ("cartagena", "gdynia")
CLOUDS = ("cumulus_landsat5_*.tif", "cumulus_sentinel2_*.tif", "l8_cloud_over_land_*.tif")
COASTS = ("s2_accra_*.tif", "s2_limassol_*.tif")
# Of the training look-alikes, these are for validation, and so are the last rows of each sheet.
HELD_OUT = ("*_2022-09-2*", "*_2022-10-*", "*_2022-02-0*", "s2_cumulus3_*", "s2_australia_*")
SHEET_ROWS_HELD_OUT = {"sea": 640, "land": 384}
# Never trained, calibrated or tuned on.
TEST: tuple[str, ...] = ("genoa", "honolulu", "marseille")
TEST_CLOUDS: tuple[str, ...] = ("cumulus_landsat7_*.tif",)


def bands(ports: Path, names: tuple[str, ...]) -> list[Path]:
    return [band for name in names for band in sorted((ports / name).glob("B*.tif"))]


def chips(backgrounds: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(backgrounds.glob(pattern))]


def look_alikes(folder: Path, work: Path) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """Those to train and to validate on, by kind. Sheets of chips are cut in two, into `work`."""
    training: dict[str, list[Path]] = {}
    held_out: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("train/*/*.tif")):
        kind = path.parent.name
        if not path.name.startswith("chips_"):
            part = held_out if any(map(path.match, HELD_OUT)) else training
            part.setdefault(kind, []).append(path)
        elif rows := SHEET_ROWS_HELD_OUT.get(kind):  # a shore chip's cut corner looks like a ship
            sheet = np.asarray(Image.open(path))
            (work / kind).mkdir(parents=True, exist_ok=True)
            for part, name, pixels in (
                (training, "training", sheet[:-rows]),
                (held_out, "held_out", sheet[-rows:]),
            ):
                Image.fromarray(pixels).save(cut := work / kind / f"{name}_{path.name}")
                part.setdefault(kind, []).append(cut)
    return training, held_out
