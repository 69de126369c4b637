"""The report, driven in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from rasters import infer, write

NAME = "<img src=x onerror=\"document.title='ran'\"><!--<script> __DATA__ é.tif"
USE_IT = """<script>
addEventListener("load", () => {
  const seen = {title: document.title, heading: $("name").textContent};
  seen.first = $("shown").textContent;
  const column = n => [...$("rows").children].map(row => Number(row.children[n].textContent));
  seen.scores = column(2);
  seen.closeUp = document.querySelector("td img").naturalWidth;
  const corner = $("map").getContext("2d").getImageData(0, 0, 200, 200).data;
  seen.marked = corner.some((v, i, all) => i % 4 == 0 && v - all[i + 2] > 100);
  document.querySelector("[data-key=id] button").click();
  $("next").click();
  seen.ids = column(1);
  $("least").value = 0.99;
  $("least").dispatchEvent(new Event("input"));
  seen.filtered = $("shown").textContent;
  seen.elements = document.querySelectorAll("*").length;
  document.body.textContent = "SEEN" + JSON.stringify(seen) + "SEEN";
});
</script>"""


def test_five_thousand_ships_sort_filter_and_keep_names_as_text(toy_engine, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("no Chromium")
    pixels = np.full((500, 1000), 20, np.uint8)
    pixels[5::10, 5::10] = np.random.default_rng(0).integers(130, 256, (50, 100))
    assert infer(toy_engine, write(tmp_path / NAME, pixels), "-o", tmp_path, "--report") == 0
    page = (tmp_path / NAME).with_suffix(".html").read_text()
    assert not re.search(r"https?:|url\(", page)

    (tmp_path / "driven.html").write_text(page + USE_IT)
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, "--dump-dom", (tmp_path / "driven.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(shown.split("SEEN")[1]))

    assert seen["title"] == seen["heading"] == NAME
    assert (seen["first"], seen["closeUp"], seen["marked"]) == ("1 to 100 of 5000", 64, True)
    assert seen["scores"] == sorted(seen["scores"], reverse=True)
    assert seen["ids"] == list(range(101, 201))
    assert seen["filtered"] == f"1 to 100 of {(pixels >= 203).sum()}"
    assert seen["elements"] < 2000, "the page holds one page of rows, however many ships there are"
