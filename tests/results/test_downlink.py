import csv
import io
import json
from zipfile import ZipFile

import numpy as np
import pytest
import toy
from PIL import Image
from rasters import infer, table, write

from shipdet_engine.engine.source import ArraySource
from shipdet_engine.results.downlink import write_downlink

PIXELS = toy.scene(300, 300, ships=60)


def opened(path):
    with ZipFile(path) as archive:
        assert archive.testzip() is None and archive.namelist()[0] == "ships.csv"
        rows = list(csv.DictReader(io.StringIO(archive.read("ships.csv").decode())))
        pictures = {name: archive.read(name) for name in archive.namelist()[1:]}
        return rows, pictures, archive.comment.decode()


@pytest.mark.parametrize("budget", np.geomspace(500, 60_000, 14).astype(int).tolist())
def test_the_budget_is_kept_and_spent_on_the_best(detector, tmp_path, budget):
    ships, path = np.asarray(detector.detect(PIXELS).ships), tmp_path / "a.zip"
    write_downlink(path, budget, ArraySource(PIXELS, None), ships, None, "a.tif")
    rows, pictures, comment = opened(path)
    best = [str(ship["id"]) for ship in sorted(ships, key=lambda ship: -ship["score"])]
    assert rows and [row["id"] for row in rows] == best[: len(rows)]
    assert list(pictures) == [f"{each}.jpg" for each in best[: len(pictures)]]
    assert comment == f"{len(rows)} of {len(ships)} ships, best first; {len(pictures)} close-ups"
    spare = budget - path.stat().st_size
    assert spare >= 0
    if len(rows) < len(ships):
        assert spare < 60 and not pictures
    elif len(pictures) < len(ships):
        assert spare < 1200


def test_the_command_writes_it_again_for_another_budget(toy_engine, tmp_path, capfd):
    pixels = np.full((200, 200), 20, np.uint8)
    pixels[99:102, 90:111] = 250
    scene, path = write(tmp_path / "a.tif", pixels), tmp_path / "out/a.downlink.zip"

    def redone(*arguments):
        assert infer(toy_engine, scene, "-o", path.parent, "--json", *arguments) == 0
        return json.loads(capfd.readouterr().out)["status"] == "done"

    assert redone("--downlink", 500) and opened(path)[1] == {}
    assert redone("--downlink", 5000) and redone("--mask") and not redone("--downlink", 5000)
    rows, pictures, _ = opened(path)
    assert rows == table(path.with_name("a.csv"))
    close_up = np.asarray(Image.open(io.BytesIO(pictures["1.jpg"])))
    np.testing.assert_array_equal(close_up > 128, pixels[68:132, 68:132] > 128)
    assert infer(toy_engine, scene, "--downlink", 499) == 1
    assert "at least 500 bytes" in capfd.readouterr().err
