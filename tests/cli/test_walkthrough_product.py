"""The commands of docs/walkthrough-product.md, as they are printed there."""

import json
import re
import shlex
import tarfile
from pathlib import Path

import pytest
import toy
from browser import chromium, download, opened
from rasters import table, write

from shipdet_engine.cli.main import main

PAGE = Path(__file__).parents[2] / "docs/walkthrough-product.md"
PRODUCTS = {
    "reviewed": "LT05_L1TP_194029_20100712_20200823_02_T1",
    "held-out": "LT05_L1TP_194029_20100728_20200823_02_T1",
}
LAND = {"type": "Polygon", "coordinates": [[[8, 44], [9.005, 44], [9.005, 45], [8, 45], [8, 44]]]}
# The bundled model takes minutes to train and build, so a tiny one stands in for it.
SMALLER = {
    "--start bundled --steps 500": "--architecture mpanet --layout tile=32 branches=1 --steps 2",
    "-o run": "-o run --checks 1",
    "-o engine": "-o engine --precision fp32",
}


def pack_product(name, seed):
    pixels = toy.scene(ships=30, seed=seed)
    pixels[pixels < 128] = 20 + pixels[pixels < 128] % 2  # a calm sea
    band = write(Path(name, f"{name}_B4.TIF"), pixels)
    metadata = band.with_name(f"{name}_MTL.txt")
    metadata.write_text(
        'SENSOR_ID = "TM"\nDATE_ACQUIRED = 2010-07-12\nSCENE_CENTER_TIME = "10:01:02Z"\n'
    )
    with tarfile.open(f"downloads/{name}.tar", "w") as archive:
        for file in (band, metadata):
            archive.add(file, file.name)


def run(command, toy_engine):
    for change in SMALLER.items():
        command = command.replace(*change)
    program, *words = shlex.split(command)
    words = [str(each) for word in words for each in (Path().glob(word) if "*" in word else [word])]
    if words[0] in ("infer", "eval") and "--engine" not in words:
        words.append(f"--engine={toy_engine}")
    assert program == "shipdet-engine" and main(words) == 0, command


def test_from_products_to_a_reviewed_table_and_a_tuned_engine(toy_engine, tmp_path, monkeypatch):
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)).splitlines()
    monkeypatch.chdir(tmp_path)
    Path("downloads").mkdir()
    Path("land.geojson").write_text(json.dumps(LAND))
    counts = []
    for seed, name in enumerate(PRODUCTS.values()):
        pack_product(name, seed)
    for command in commands[:2]:
        run(command, toy_engine)
        counts.append(len(table(Path(f"results/{PRODUCTS['reviewed']}.csv"))))
    assert counts[0] > counts[1] > 2 and Path("ships.gpkg").exists()

    with chromium() as browser:
        for folder, name in PRODUCTS.items():
            with opened(browser, tmp_path / f"results/{name}.html") as page:
                for key in "kkkr":
                    page.keyboard.press(key)
                kept = download(page, "CSV", tmp_path)
                download(page, "Labels", tmp_path / folder)
            assert kept.name == f"{name}.kept.csv"
            assert [row["time"] for row in table(kept)] == ["2010-07-12T10:01:02Z"] * 3

    pytest.importorskip("torch")
    for command in commands[2:]:
        run(command, toy_engine)
    record = json.loads(Path(f"tuned/{name}.run.json").read_text())
    assert record["engine"]["folder"] == str(tmp_path / "engine")
