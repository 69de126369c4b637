"""Sentinel-2 products of levels 1C and 2A, in the SAFE layout."""

import posixpath
import re
from xml.etree import ElementTree

from shipdet_engine.errors import SceneError
from shipdet_engine.scene.acquisition import first_time, time_in_names
from shipdet_engine.scene.products.band import Band, choose_band
from shipdet_engine.scene.products.packaging import Package

METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml")
NAME = re.compile(r"S2[A-D]_MSIL(1C|2A)_\d{8}T\d{6}_N\d{4}_R\d{3}_T\d\d[A-Z]{3}_\d{8}T\d{6}")
PARTS = {"GRANULE", "DATASTRIP", "AUX_DATA", "HTML", "rep_info"}
BAND_FILE = r"(GRANULE/[^/]+)/IMG_DATA/(?:R\d0m/)?[^/.]+_(B\d\d|B8A)(?:_(\d0)m)?\.(?:jp2|tif)"
# In the order of the metadata's band_id
BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
NEAR_INFRARED = "B08"


def name_of(package: Package, metadata: str) -> str | None:
    found = NAME.search(metadata) or NAME.search(package.read(metadata).decode(errors="replace"))
    return found[0] if found else None


def band_of(package: Package, metadata: str, wanted: int | str | None) -> Band:
    root = metadata.removesuffix(posixpath.basename(metadata))
    matches = (re.fullmatch(re.escape(root) + BAND_FILE, name) for name in package.sizes)
    # Level 2A has most bands at several pixel sizes. The finest comes last, and stays.
    files = sorted(filter(None, matches), key=lambda match: match[3] or "", reverse=True)
    if len({match[1] for match in files}) > 1:
        raise SceneError(f"{package.path}: has several granules; give the file of one's band")
    bands = {match[2]: match for match in files if match[2] in BANDS}
    name = choose_band(str(package.path), bands, NEAR_INFRARED if wanted is None else wanted)

    product, tile_file = _xml(package, metadata), f"{root}{bands[name][1]}/MTD_TL.xml"
    tile = _xml(package, tile_file) if tile_file in package.sizes else ElementTree.Element("none")
    # The product's time is when the whole pass began, which can be many minutes before this tile.
    times = ("SENSING_TIME", tile), ("PRODUCT_START_TIME", product)
    acquired = first_time((tag, xml.findtext(f".//{{*}}{tag}")) for tag, xml in times)

    def first(*paths: str) -> float | None:
        texts = (product.findtext(f".//{{*}}{path}") for path in paths)
        return next((float(text) for text in texts if text), None)

    index = f"[@band_id='{BANDS.index(name)}']"
    unit = first("QUANTIFICATION_VALUE", "BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE")
    return Band(
        name,
        bands[name][0],
        [metadata, tile_file],
        acquired or time_in_names(metadata),
        nodata=int(first("Special_Values[SPECIAL_VALUE_TEXT='NODATA']/SPECIAL_VALUE_INDEX") or 0),
        shift=int(first(f"RADIO_ADD_OFFSET{index}", f"BOA_ADD_OFFSET{index}") or 0),
        quantity="reflectance",
        gain=1 / (unit or 10_000),
        offset=0.0,
    )


def _xml(package: Package, name: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(package.read(name))
    except ElementTree.ParseError as error:
        raise SceneError(f"{package.path}: its {name} is truncated or corrupt: {error}") from None
