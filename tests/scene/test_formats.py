"""The same pixels give the same ships, however they were saved."""

import numpy as np
import pytest
import rasterio
import toy
from rasterio.enums import ColorInterp
from rasters import vrt, write

from shipdet_engine import Detector, ShipdetError

GREY = toy.scene(ships=25)
DEEP = np.where(GREY > 128, 200, 1).astype(np.uint16) * GREY + 700
SHUFFLE = np.random.default_rng(0).permutation(256).astype(np.uint8)


def npy(path, pixels):
    with path.open("wb") as file:
        np.save(file, pixels)
    return path


def min_is_white(path, pixels):
    return write(path, np.iinfo(pixels.dtype).max - pixels, photometric="miniswhite")


def through_vrt(folder, pixels):
    write(folder / "a.tif", pixels)
    return vrt(
        folder / "a.VRT", "a.tif", pixels.shape, "Byte" if pixels.itemsize == 1 else "UInt16"
    )


WAYS = {
    **{
        name: lambda f, a, name=name: write(f / "a.tif", a, compress=name, predictor=2)
        for name in ("lzw", "deflate", "zstd", "lzma")
    },
    "tiled": lambda f, a: write(f / "a.tif", a, tiled=True, blockxsize=48, blockysize=32),
    "one strip": lambda f, a: write(f / "a.tif", a, blockysize=len(a), compress="packbits"),
    "big-endian BigTIFF": lambda f, a: write(f / "a.tif", a, bigtiff="yes", endianness="big"),
    "JPEG 2000": lambda f, a: write(f / "a.jp2", a, "JP2OpenJPEG", reversible="yes", quality=100),
    "PNG": lambda f, a: write(f / "a.png", a, "PNG"),
    "ENVI": lambda f, a: write(f / "a.img", a, "ENVI"),
    "VRT": through_vrt,
    "npy": lambda f, a: npy(f / "a.npy", a),
    "npy, big-endian by columns": lambda f, a: npy(
        f / "a.npy", np.asfortranarray(a, a.dtype.newbyteorder(">"))
    ),
    "npy under another name": lambda f, a: npy(f / "a.tif", a),
    "min-is-white": lambda f, a: min_is_white(f / "a.tif", a),
    "grey as RGB": lambda f, a: write(f / "a.tif", np.stack([a] * 3), photometric="rgb"),
    "grey as RGBA": lambda f, a: write(f / "a.png", np.stack([a] * 3 + [a * 0 + 255]), "PNG"),
    "a PNG named TIF": lambda f, a: write(f / "a.png", a, "PNG").rename(f / "a.TIF"),
    "an awkward path": lambda f, a: write(f / "a.tif", a).rename(f / "Gênes côte [1] #2!%20?.tif"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("pixels", [GREY, DEEP], ids=["8 bits", "16 bits"])
def test_every_way_of_saving(detector, tmp_path, way, pixels):
    found, expected = (
        detector.detect(each, logits=True) for each in (WAYS[way](tmp_path, pixels), pixels)
    )
    np.testing.assert_array_equal(found.logits, expected.logits)
    assert len(found) == len(expected) > 10


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
def test_a_grey_palette(detector, tmp_path, driver):
    palette = {int(index): (grey, grey, grey, 255) for grey, index in enumerate(SHUFFLE)}
    palette[int(SHUFFLE[0])] = (255, 0, 0, 255)  # a colour that no pixel uses
    path = write(
        tmp_path / "a", SHUFFLE[GREY], driver, lambda file: file.write_colormap(1, palette)
    )
    toy.assert_ships_are(detector.detect(path).ships, GREY > 128)


def test_a_colour_palette_is_refused(detector, tmp_path):
    palette = {index: (index, 0, 0, 255) for index in range(256)}
    with pytest.raises(ShipdetError, match="palette is in colour"):
        detector.detect(
            write(tmp_path / "a.tif", GREY, edit=lambda file: file.write_colormap(1, palette))
        )


def test_four_bits_span_the_grey_levels(detector, tmp_path):
    found = detector.detect(write(tmp_path / "a.tif", GREY // 16, nbits=4), logits=True)
    np.testing.assert_allclose(found.logits, toy.logits_of(GREY // 16 * 17), atol=1e-5)


VALID = np.tri(*GREY.shape, k=60, dtype=bool)
SPOILED = np.where(VALID, GREY, 149).astype(np.uint8)
ALPHA = VALID * np.uint8(255)


def with_a_third_band_as_alpha(path):
    with rasterio.open(
        write(path, np.stack([SPOILED, SPOILED, ALPHA]), photometric="minisblack"), "r+"
    ) as file:
        file.colorinterp = ColorInterp.gray, ColorInterp.undefined, ColorInterp.alpha
    return path


def half_by_mask(file):
    file.write_mask(VALID | (np.arange(len(GREY)) < 40)[:, None])


VALIDITIES = {
    "nodata": lambda p: write(p, SPOILED, nodata=149),
    "NaN": lambda p: write(p, np.where(VALID, GREY, np.nan).astype("f4")),
    "a huge float nodata": lambda p: write(
        p, np.where(VALID, GREY, np.float64(-1.7e308)), nodata=-1.7e308
    ),
    "a rounded float nodata": lambda p: write(
        p, np.where(VALID, GREY, np.finfo("f4").max), nodata=3.40282e38
    ),
    "alpha": lambda p: write(p, np.stack([SPOILED, ALPHA]), alpha="yes"),
    "alpha that GDAL ignores": with_a_third_band_as_alpha,
    "alpha beside an unused nodata": lambda p: write(
        p, np.stack([SPOILED, ALPHA]), alpha="yes", nodata=1
    ),
    "a mask band": lambda p: write(p, SPOILED, edit=lambda file: file.write_mask(VALID)),
    "a mask and nodata": lambda p: write(p, SPOILED, nodata=149, edit=half_by_mask),
}


@pytest.mark.parametrize("way", VALIDITIES)
def test_every_kind_of_validity(detector, tmp_path, way):
    found = detector.detect(VALIDITIES[way](tmp_path / "a.tif"), logits=True, range=(0, 255))
    np.testing.assert_array_equal(np.isnan(found.logits), ~VALID)
    toy.assert_ships_are(found.ships, (GREY > 128) & VALID)


def test_bands_are_chosen_by_number_or_name(detector, tmp_path):
    stack = np.stack([GREY, GREY, GREY])
    stack[2, -1, -1] = 255  # the only difference
    path = write(tmp_path / "a.tif", stack, edit=lambda file: file.set_band_description(3, "B08"))
    for band in (3, "3", "b08"):
        toy.assert_ships_are(detector.detect(path, band=band).ships, stack[2] > 128)
    with pytest.raises(ShipdetError, match=r"--band: 1 \(red\), 2 \(green\), 3 \(B08\)"):
        detector.detect(path)
    with pytest.raises(ShipdetError, match="band 0 is not one of its bands"):
        detector.detect(path, band=0)


def test_every_file_from_other_tools_runs_or_names_its_cause(data, tmp_path):
    detector, causes = Detector(toy.write_engine(tmp_path / "engine", tile=1024)), {}
    files = [
        path for path in (data / "raster-formats").glob("*.*") if path.suffix not in (".md", ".wld")
    ]
    for path in files:
        try:
            detector.detect(path)
        except ShipdetError as error:
            causes[path.name] = str(error)
            if "--band" in str(error):
                detector.detect(path, band=1)
    assert len(files) - len(causes) >= 24
    assert all(
        "its bands differ" in cause or "palette is in colour" in cause for cause in causes.values()
    )
    same = data / "sen2ships/honolulu/B08.tif", data / "raster-formats/made_lossless_u16.jp2"
    np.testing.assert_allclose(*(detector.detect(path).ships.lon for path in same), atol=1e-9)
