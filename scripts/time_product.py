"""Times a zipped Sentinel-2 product against a GeoTIFF of the same pixels.

    python scripts/time_product.py SCENE.tif FOLDER [OPTIONS OF INFER...]

SCENE.tif is a located uint16 scene, 10980 pixels a side for a full-size product. The product and
its twin are composed in FOLDER, once. The product may take 1.3 times the twin's time, plus one
decoding of its band.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio

NAME = "S2B_MSIL1C_20230601T102559_N0509_R108_T32TMN_20230601T123456"
GRANULE = f"{NAME}.SAFE/GRANULE/L1C_T32TMN_A032566_20230601T103001"
METADATA = f"""<Level-1C_User_Product><PRODUCT_URI>{NAME}.SAFE</PRODUCT_URI>
<QUANTIFICATION_VALUE>10000</QUANTIFICATION_VALUE>
<RADIO_ADD_OFFSET band_id="7">-1000</RADIO_ADD_OFFSET></Level-1C_User_Product>"""
TILE_METADATA = "<Tile><SENSING_TIME>2023-06-01T10:38:21.5Z</SENSING_TIME></Tile>"
LOSSLESS = {"quality": 100, "reversible": True, "resolutions": 5}
REPEATS = 3


def compose(scene: Path, twin: Path, band: Path, product: Path) -> None:
    with rasterio.open(scene) as source:
        pixels = source.read(1) // 2  # into the range of a product's numbers
        keys = "width", "height", "count", "dtype", "crs", "transform"
        grid = {key: source.profile[key] for key in keys}
    with rasterio.open(twin, "w", "GTiff", **grid, tiled=True, compress="deflate") as file:
        file.write(pixels, 1)
    blocks = {"blockxsize": 1024, "blockysize": 1024}
    with rasterio.open(band, "w", "JP2OpenJPEG", **grid, **LOSSLESS, **blocks) as file:
        file.write(pixels + np.uint16(1000), 1)
    with zipfile.ZipFile(product, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{NAME}.SAFE/MTD_MSIL1C.xml", METADATA)
        archive.writestr(f"{GRANULE}/MTD_TL.xml", TILE_METADATA)
        archive.write(band, f"{GRANULE}/IMG_DATA/T32TMN_20230601T102559_B08.jp2")


def infer(scene: Path, options: list[str]) -> None:
    with tempfile.TemporaryDirectory() as results:
        command = [sys.executable, "-m", "shipdet_engine", "infer", str(scene), "-o", results]
        subprocess.run([*command, *options], check=True)


def decode(band: Path) -> None:
    with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"), rasterio.open(band) as file:
        file.read(1)


def seconds(work: Callable[[], None]) -> np.ndarray:
    """The least wall time, and the least CPU time, of a few runs."""
    readings = []
    for _ in range(int(os.environ.get("REPEATS", REPEATS))):
        before = time.perf_counter(), sum(os.times()[:4])
        work()
        readings.append(np.subtract((time.perf_counter(), sum(os.times()[:4])), before))
    return np.min(readings, axis=0)


def main(scene: str, folder: str, *options: str) -> None:
    twin, band, product = (Path(folder, NAME + suffix) for suffix in (".tif", ".jp2", ".zip"))
    if not product.exists():
        product.parent.mkdir(parents=True, exist_ok=True)
        compose(Path(scene), twin, band, product)
    took = {
        "GeoTIFF": seconds(lambda: infer(twin, list(options))),
        "one decoding": seconds(lambda: decode(band)),
        "zipped product": seconds(lambda: infer(product, list(options))),
    }
    took["allowed"] = 1.3 * took["GeoTIFF"] + took["one decoding"]
    for name, (wall, cpu) in took.items():
        print(f"{name:15}{wall:7.2f} s{cpu:7.2f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
