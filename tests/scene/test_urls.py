"""Every URL here, s3:// too, leads to a server of our own on 127.0.0.1."""

import json
import logging
import os
import socket
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import file_server
import numpy as np
import pytest
import toy
from rasters import infer, table, vrt, write

from shipdet_engine import ShipdetError
from shipdet_engine.scene.listing import find_scenes
from shipdet_engine.scene.origin import Origin
from shipdet_engine.scene.remote import RemoteFile

QUERY = "?expires=1&signature=SECRET/SECRET"
PIXELS = toy.scene(768, 768, 200)
COG = {"driver": "COG", "compress": "deflate", "blocksize": 128, "overviews": "none"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write(folder / "a.tif", PIXELS[:300], **COG)
    write(folder / "big.tif", PIXELS)
    command = [sys.executable, file_server.__file__, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield folder, f"127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


@pytest.fixture
def server(running, monkeypatch, tmp_path):
    folder, host = running
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or "AWS_" in name:
            monkeypatch.delenv(name)
    s3 = {"AWS_S3_ENDPOINT": host, "AWS_HTTPS": "NO", "AWS_VIRTUAL_HOSTING": "FALSE"}
    for name, value in {**s3, "HOME": tmp_path, "GDAL_HTTP_RETRY_DELAY": 0.001}.items():
        monkeypatch.setenv(name, str(value))
    (log := folder / "log").write_text("")
    return SimpleNamespace(
        folder=folder,
        url=f"http://{host}",
        requests=lambda: [json.loads(line) for line in log.read_text().splitlines()],
    )


@pytest.mark.parametrize("name", ["a.tif", "b.jp2"])
def test_a_url_gives_the_files_ships_and_nothing_else_is_asked_for(detector, server, caplog, name):
    lossless = {"quality": 100, "reversible": True, "blockxsize": 256, "blockysize": 256}
    write(server.folder / "b.jp2", PIXELS[:300], "JP2OpenJPEG", **lossless)
    with caplog.at_level(logging.DEBUG):
        found = detector.detect(f"{server.url}/{name}{QUERY}")
    assert len(found) and str(found.ships.tolist()) == str(
        detector.detect(server.folder / name).ships.tolist()
    )
    assert {request["path"] for request in server.requests()} == {f"/{name}{QUERY}"}
    assert "SECRET" not in caplog.text + json.dumps(found.record)


def test_a_box_fetches_little(detector, server):
    path = write(server.folder / "wide.tif", np.tile(PIXELS, (1, 4)), **COG)
    box = {"bbox": (9.2, 44.21, 9.22, 44.225)}
    found, local = detector.detect(f"{server.url}/wide.tif", **box), detector.detect(path, **box)
    assert len(found) and found.ships.lon.tolist() == local.ships.lon.tolist()
    assert sum(request["bytes"] for request in server.requests()) < 0.2 * path.stat().st_size


@pytest.mark.parametrize("signed", [False, True])
def test_s3_is_signed_only_with_the_users_keys(detector, server, monkeypatch, signed):
    if signed:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up too")
    toy.assert_ships_are(detector.detect("s3://bucket/a.tif").ships, PIXELS[:300] > 128)
    asked = {(each["path"], "made-up/" in (each["key"] or "")) for each in server.requests()}
    assert asked == {("/bucket/a.tif", signed)}
    with pytest.raises(ShipdetError, match=r"s3://bucket/gone\.tif: .*404"):
        detector.detect("s3://bucket/gone.tif")


def test_gdal_is_given_no_metadata_service_to_fall_back_on(server, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    settings = RemoteFile(Origin("s3://bucket/a.tif")).settings()
    assert (settings["AWS_NO_SIGN_REQUEST"], settings["CPL_AWS_EC2_API_ROOT_URL"]) == (
        "NO",
        "none://none",
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.tif", "answered 404 Not Found"),
        ("403-a.tif", "answered 403 Forbidden"),
        ("503-a.tif", "answered 503"),
        ("cut-a.tif", "was cut"),
        ("whole-big.tif", "not served by range requests"),
        ("page.tif", "not a TIFF"),
        ("c.vrt", "not a TIFF"),
        ("product.zip", "download this archive"),
    ],
)
def test_a_failure_gets_one_line_without_the_query(
    toy_engine, server, tmp_path, capfd, name, cause
):
    (server.folder / "page.tif").write_text("<html>Sign in to download</html>")
    vrt(server.folder / "c.vrt", f"/vsicurl/{server.url}/a.tif", PIXELS.shape)
    assert infer(toy_engine, f"{server.url}/{name}{QUERY}", "-o", tmp_path / "out", "--mask") == 1
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith(f"shipdet-engine: {server.url}/{name}: ") and cause in line
    assert "SECRET" not in line and not list((tmp_path / "out").glob("[!.]*"))
    assert {request["path"] for request in server.requests()} <= {f"/{name}{QUERY}"}


@pytest.mark.parametrize(
    "arguments",
    [
        "/vsicurl/http://{} --json",
        "ftp://me:SECRET@{} --json",
        "a.tif --exclude http://{}",
        "a.tif --threshold http://{}",
        "a.tif --mask http://{}",
    ],
)
def test_a_url_given_by_mistake_keeps_its_secrets_too(
    toy_engine, server, tmp_path, capfd, arguments
):
    address = f"{server.url.removeprefix('http://')}/a.tif"
    with suppress(SystemExit):
        infer(toy_engine, *arguments.format(address + QUERY).split(), "-o", tmp_path)
    out, err = capfd.readouterr()
    assert address in err and "SECRET" not in out + err and not server.requests()


def test_a_refused_connection(detector, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}/a.tif"
        with pytest.raises(ShipdetError, match=f"http://{url}: .*connect") as caught:
            detector.detect(f"http://me:SECRET@{url}{QUERY}")
    assert "SECRET" not in str(caught.value)


def test_results_keep_no_query_and_are_redone_only_for_new_content(
    toy_engine, server, tmp_path, capfd
):
    def run(query):
        arguments = "-o", tmp_path / "out", "--mask", "--report", "--chips"
        assert infer(toy_engine, f"{server.url}/d.tif{query}", *arguments) == 0
        return (tmp_path / "out/d.run.json").stat().st_mtime_ns, table(tmp_path / "out/d.csv")

    write(server.folder / "d.tif", toy.scene(), **COG)
    first = run(QUERY)
    assert run(f"{QUERY}-renewed") == first and first[1][0]["scene"] == "d.tif"
    write(server.folder / "d.tif", toy.scene(ships=3), **COG)
    assert len(run(QUERY)[1]) < len(first[1])
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert b"SECRET" not in b"".join(written) + "".join(capfd.readouterr()).encode()


def test_urls_that_differ_in_their_query_alone():
    scenes, faults = find_scenes(f"http://127.0.0.1/{end}" for end in ("get?id=1", "get?id=2"))
    assert len({scene.identity for scene in scenes}) == 2 and not faults
    scenes, [fault] = find_scenes(f"http://127.0.0.1/a.tif?version={n}" for n in (1, 2))
    assert str(fault) == "http://127.0.0.1/a.tif: given twice, with different queries"
