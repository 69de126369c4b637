"""A bad file gets one line and leaves nothing, and no file's content sends GDAL anywhere."""

import socket

import numpy as np
import pytest
import rasterio
import toy
from rasters import UTM, infer, vrt, write

NOISY = np.random.default_rng(0).integers(0, 140, (600, 300), np.uint8)


@pytest.fixture
def refused(toy_engine, tmp_path, capfd):
    def check(path, cause=""):
        capfd.readouterr()
        assert infer(toy_engine, path, "-o", tmp_path / "out", "--mask") == 1
        [line] = capfd.readouterr().err.splitlines()
        assert line.startswith(f"shipdet-engine: {path}: ") and cause in line
        assert not list((tmp_path / "out").iterdir())

    return check


@pytest.fixture
def address():
    """A listener of our own on the loopback, which no test may reach."""
    with socket.create_server(("127.0.0.1", 0)) as server, rasterio.Env(GDAL_HTTP_TIMEOUT=1):
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("kept", [0, 0.0001, 0.5, 0.98])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tiled": True, "compress": "deflate"},
        {"compress": "lzw"},
        {"compress": "jpeg", "blockysize": 64},
        *({"driver": name} for name in ("PNG", "JPEG", "JP2OpenJPEG", "ENVI", "BMP")),
    ],
    ids=str,
)
def test_a_truncated_file(refused, tmp_path, options, kept):
    path = write(tmp_path / "cut.img", NOISY, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    refused(path)


@pytest.mark.parametrize("options", [{"compress": "deflate"}, {"driver": "PNG"}], ids=str)
def test_corruption_near_the_end(refused, tmp_path, options):
    path = write(tmp_path / "bad", NOISY, **options)
    content = bytearray(path.read_bytes())
    content[-9000:-8000] = bytes(1000)
    path.write_bytes(content)
    refused(path, "corrupt")


def test_files_that_are_no_scenes(refused, tmp_path):
    refused(tmp_path / "absent.tif", "no such file")
    (tmp_path / "text.tif").write_text("<html>Sign in to download</html>")
    refused(tmp_path / "text.tif", "not a TIFF")
    refused(write(tmp_path / "radar.tif", NOISY.astype(np.complex64)), "complex")
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    refused(tmp_path / "objects.npy", "not an array of numbers")
    np.save(tmp_path / "cut.npy", NOISY)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    refused(tmp_path / "cut.npy", "truncated")


@pytest.mark.parametrize(("side", "block"), [(3_000_000, 16_384), (150_000, 131_072)])
def test_an_absurd_header(refused, tmp_path, side, block):
    layout = {
        "tiled": True,
        "blockxsize": min(block, 16_384),
        "blockysize": block,
        "sparse_ok": True,
    }
    rasterio.open(
        tmp_path / "huge.tif", "w", "GTiff", side, side, 1, dtype="float32", **UTM, **layout
    ).close()
    refused(tmp_path / "huge.tif", "past the limit")


def test_a_vrt_under_another_name_is_not_followed(refused, tmp_path):
    write(tmp_path / "private.tif", toy.scene())
    refused(vrt(tmp_path / "scene.tif", "private.tif", (150, 210)), "nor a VRT named .vrt")


@pytest.mark.parametrize("prefix", ["", "/vsicurl/", "WMS:"])
@pytest.mark.parametrize("name", ["scene.tif", "scene.vrt"])
def test_no_address_in_a_file_is_opened(refused, tmp_path, address, prefix, name):
    refused(vrt(tmp_path / name, prefix + address, (150, 210)))


def test_nor_one_in_a_vrts_source_or_a_mask_file(refused, tmp_path, address):
    vrt(tmp_path / "inner.tif", address, (150, 210))
    refused(vrt(tmp_path / "outer.vrt", "inner.tif", (150, 210)), "its source")
    vrt(tmp_path / "masked.tif.MSK", address, (150, 210))
    refused(write(tmp_path / "masked.tif", toy.scene()), "masked.tif.MSK")


def test_nor_one_in_its_overviews(refused, detector, tmp_path, address):
    path = write(tmp_path / "a.tif", toy.scene())
    write(tmp_path / "a.tif.ovr", toy.scene()[::2, ::2])
    toy.assert_ships_are(detector.detect(path).ships, toy.scene() > 128)
    vrt(tmp_path / "a.tif.ovr.ovr", address, (38, 53))
    refused(path, "its sidecar")

    def name_overviews(file):
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=address)

    refused(write(tmp_path / "b.tif", toy.scene(), edit=name_overviews), "as its overviews")


def test_a_vrt_with_a_missing_source_or_a_loop(refused, tmp_path):
    refused(vrt(tmp_path / "a.vrt", "gone.tif", (150, 210)), "gone.tif: no such file")
    refused(vrt(tmp_path / "b.vrt", "b.vrt", (150, 210)), "nested past the limit")
