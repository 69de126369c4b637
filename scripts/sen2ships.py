"""Which of the public scenes serve for what. docs/model.md says where they come from."""

from pathlib import Path

TRAINING = (
    *("algiers", "athens", "busan", "casablanca", "klang"),
    *("los_angeles", "qingdao", "san_francisco", "santos"),
)
VALIDATION = ("cartagena", "gdynia")
CLOUDS = ("cumulus_landsat5_*.tif", "cumulus_sentinel2_*.tif", "l8_cloud_over_land_*.tif")
COASTS = ("s2_accra_*.tif", "s2_limassol_*.tif")
# Never trained, calibrated or tuned on.
TEST = ("genoa", "honolulu", "marseille")
TEST_CLOUDS = ("cumulus_landsat7_*.tif",)


def bands(ports: Path, names: tuple[str, ...]) -> list[Path]:
    return [band for name in names for band in sorted((ports / name).glob("B*.tif"))]


def chips(backgrounds: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(backgrounds.glob(pattern))]
