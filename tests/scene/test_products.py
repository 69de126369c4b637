"""Products against their own bands read as plain files."""

import shutil
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pytest
import rasterio
import toy
from rasters import infer, table, vrt, write

from shipdet_engine import ShipdetError
from shipdet_engine.scene.listing import find_scenes
from shipdet_engine.scene.products import packaging
from shipdet_engine.scene.scene import open_scene

S2 = "S2B_MSIL2A_20230601T102559_N0509_R108_T32TMN_20230601T123456"
L5 = "LT05_L1TP_194029_20100712_20200823_02_T1"
COUNTS = np.where(toy.scene() > 128, 90, 9).astype(np.uint8)
REFLECTANCE = COUNTS.astype(np.int16) * 30 - 300
LOSSLESS = {
    "driver": "JP2OpenJPEG",
    "quality": 100,
    "reversible": True,
    "blockxsize": 64,
    "blockysize": 64,
}


@pytest.fixture(scope="module")
def safe(tmp_path_factory):
    """Level 2A of a baseline with offsets. Its first five rows are nodata."""
    folder = tmp_path_factory.mktemp("products") / f"{S2}.SAFE"
    granule = folder / "GRANULE/L2A_T32TMN_A032566_20230601T103001"
    stored = (REFLECTANCE + 1000).astype(np.uint16)
    stored[:5], stored[5, 0] = 0, 65535
    for band, metres in (("B08", 10), ("B11", 20), ("B11", 60), ("SCL", 20)):
        path = granule / f"IMG_DATA/R{metres}m/T32TMN_20230601T102559_{band}_{metres}m.jp2"
        write(path, stored[:: metres // 10, :: metres // 10], **LOSSLESS)
    write(granule / "QI_DATA/MSK_DETFOO_B08.jp2", stored, **LOSSLESS)
    (granule / "MTD_TL.xml").write_text(
        "<a><SENSING_TIME>2023-06-01T10:38:21.5Z</SENSING_TIME></a>"
    )
    (folder / "MTD_MSIL2A.xml").write_text(
        f'<n1:Level-2A_User_Product xmlns:n1="psd"><n1:General_Info><PRODUCT_URI>{S2}.SAFE'
        "</PRODUCT_URI><PRODUCT_START_TIME>2023-06-01T10:25:59.024Z</PRODUCT_START_TIME>"
        "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
        '<BOA_ADD_OFFSET band_id="7">-1000</BOA_ADD_OFFSET>'
        '<BOA_ADD_OFFSET band_id="11">-900</BOA_ADD_OFFSET>'
        "</n1:General_Info></n1:Level-2A_User_Product>"
    )
    return folder


def landsat(folder, name=L5):
    write(folder / f"{name}_B4.TIF", COUNTS)
    write(folder / f"{name}_QA_PIXEL.TIF", toy.scene() * 0)
    (folder / f"{name}_MTL.txt").write_text(
        f'FILE_NAME_QUALITY_L1_PIXEL = "{name}_QA_PIXEL.TIF"\r\nSENSOR_ID = "TM"\r\n'
        'DATE_ACQUIRED = 2010-07-12\r\nSCENE_CENTER_TIME = "10:01:02.3450000Z"\r\n'
    )
    return folder


def pack(folder, path, method=zipfile.ZIP_DEFLATED):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", method) as archive:
            for file in folder.rglob("*"):
                archive.write(file, file.relative_to(folder.parent))
    else:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
            archive.add(folder, ".")
    return path


def whole(path, band=None):
    with closing(open_scene(path, band)) as scene:
        return scene.source.read(0, scene.source.shape[0]), scene.as_record()


@pytest.mark.parametrize(
    "form", ["folder", "metadata", "deflated.zip", "stored.zip", "a {b},c.tar"]
)
def test_sentinel_2_is_one_scene_with_its_name_time_nodata_and_offset(safe, tmp_path, form):
    path = {"folder": safe, "metadata": safe / "MTD_MSIL2A.xml"}.get(form) or pack(
        safe, tmp_path / form, zipfile.ZIP_STORED if "stored" in form else zipfile.ZIP_DEFLATED
    )
    [origin], faults = find_scenes([path if form == "metadata" else path.parent])
    assert (origin.stem, origin.name, faults) == (S2, S2, [])
    strip, record = whole(origin)
    assert (strip.pixels[6:] == REFLECTANCE[6:]).all() and REFLECTANCE.min() < 0
    assert not strip.valid[:5].any() and strip.valid[5:].all() and strip.pixels[5, 0] == 32767
    assert record["acquired"]["time"] == "2023-06-01T10:38:21Z" and record["located_by"] == "grid"
    assert (record["product"]["band"], record["product"]["gain"]) == ("B08", 1e-4)


def test_another_band_comes_at_its_finest_with_its_own_offset(safe):
    for band in ("B11", "b11", 11):
        assert (whole(safe, band)[0].pixels[3:] == REFLECTANCE[6::2, ::2] + 100).all()
    with pytest.raises(ShipdetError, match="has no band B8A; it has B08, B11"):
        whole(safe, "B8A")


def test_a_folder_of_downloads_to_tables(toy_engine, safe, tmp_path):
    other = L5.replace("194029", "194030")
    landsat(landsat(tmp_path / "in"), other)
    write(tmp_path / f"in/{L5}_B4_crop.tif", toy.scene())
    pack(safe, tmp_path / "in/download.zip")
    third = L5.replace("194029", "194031")
    pack(landsat(tmp_path / third, third), tmp_path / f"in/{third}.tar.gz")
    assert infer(toy_engine, tmp_path / "in", "-o", tmp_path / "out") == 0
    rows = {path.stem: table(path)[0] for path in (tmp_path / "out").glob("*.csv")}
    assert {stem: row["time"] for stem, row in rows.items() if row["scene"] == stem} == {
        **dict.fromkeys((L5, other, third), "2010-07-12T10:01:02Z"),
        S2: "2023-06-01T10:38:21Z",
    }
    assert len(rows) == 5


def test_landsats_8_bit_counts_are_not_taken_for_grey_levels(tmp_path):
    assert whole(landsat(tmp_path))[0].pixels.dtype == np.uint16


@pytest.mark.parametrize(
    ("name", "band", "file", "time", "gain"),
    [
        ("S2A*.zip", None, "*_B08.jp2", "2018-06-29T00:02:41Z", 1e-4),
        ("S2A*.zip", "B8A", "*_B8A.jp2", "2018-06-29T00:02:41Z", 1e-4),
        ("LC09*.tar", "B6", "*_B6.TIF", "2022-02-09T02:05:18Z", 2e-5),
        ("LC08_L1TP_041027*", None, "*_B5.TIF", "2015-06-04T18:23:55Z", 2e-5),
        ("LC08_L2SP*", None, "*_SR_B5.TIF", "2019-12-01T15:13:51Z", 2.75e-5),
        ("LC08_L2SP*", "B10", "*_ST_B10.TIF", "2019-12-01T15:13:51Z", 0.00341802),
    ],
)
def test_real_products(data, tmp_path, name, band, file, time, gain):
    scenes, faults = find_scenes([data / "products"])
    [origin] = (scene for scene in scenes if scene.path.match(name))
    assert (len(scenes), faults) == (5, []) and origin.stem == origin.path.stem
    strip, record = whole(origin, band)
    if origin.path.is_file():
        shutil.unpack_archive(origin.path, tmp_path)
    with rasterio.open(
        next((tmp_path if origin.path.is_file() else origin.path).rglob(file))
    ) as own:
        stored = own.read(1)
    assert (strip.pixels == stored).all()
    assert stored.all() if strip.valid is None else (strip.valid == (stored != 0)).all()
    assert (record["acquired"]["time"], record["product"]["gain"]) == (time, gain)


@pytest.mark.parametrize("name", ["cut.zip", "cut.tar", "cut.tar.gz"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_unfinished_download(safe, tmp_path, name, kept):
    path = pack(safe, tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ShipdetError, match=rf"{name}: (truncated|not a Sentinel)"):
        whole(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_changed_byte_in_a_zip(tmp_path, method):
    path = pack(landsat(tmp_path / L5), tmp_path / "a.zip", method)
    with zipfile.ZipFile(path) as archive:
        band = archive.getinfo(f"{L5}/{L5}_B4.TIF")
    content = bytearray(path.read_bytes())
    content[band.header_offset + band.compress_size] ^= 1
    path.write_bytes(content)
    with pytest.raises(ShipdetError, match=r"a\.zip: truncated, corrupt"):
        whole(path)


def test_an_archive_sends_the_reader_nowhere(tmp_path):
    private, band = write(tmp_path / "private.tif", toy.scene()), tmp_path / L5 / f"{L5}_B4.TIF"
    landsat(tmp_path / L5)
    vrt(band.with_name(f"{band.name}.msk"), private, (150, 210))
    band.with_name(f"{band.name}.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>9</NoDataValue>'
        "</PAMRasterBand></PAMDataset>"
    )
    assert whole(pack(tmp_path / L5, tmp_path / "sidecars.tar"))[0].valid is None
    vrt(band, private, (150, 210))
    for name in ("vrt.tar", "vrt.zip"):
        with pytest.raises(ShipdetError, match=r"B4\.TIF is corrupt, or not a TIFF"):
            whole(pack(tmp_path / L5, tmp_path / name))
    band.unlink()
    band.symlink_to(private)
    with pytest.raises(ShipdetError, match="has no band B4"):
        whole(pack(tmp_path / L5, tmp_path / "link.tar"))


def test_an_archive_past_a_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{L5}_MTL.txt", bytes(packaging.LARGEST_METADATA + 1))
    header = tarfile.TarInfo("big")
    header.size = 1 << 40
    (tmp_path / "a.tar").write_bytes(header.tobuf())
    for name in ("a.zip", "a.tar"):
        with pytest.raises(ShipdetError, match="past the limit"):
            whole(tmp_path / name)
