"""The report, used in Chromium with a real mouse and keyboard."""

import json
import re

import numpy as np
import pytest
import toy
from browser import PHONE, chromium, download, opened, settle
from rasterio import warp
from rasters import GRIDS, UTM, bar, infer, table, write

from shipdet_engine.cli.main import main
from shipdet_engine.data.labelled import find_pairs

NAME = "=<img src=x onerror=\"document.title='ran'\"><!--<script> $data, é.tif"
# Two ships 9 pixels apart, which is under a mark's width until the map is zoomed, and ten more.
CENTRES = [(300, 500), (309, 500), *((80 + 70 * i, 100 + 130 * i) for i in range(10))]


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def report(engine, path, pixels, *options, place=UTM):
    out = path.parent / "out"
    assert infer(engine, write(path, pixels, place=place), "-o", out, "--report", *options) == 0
    return next(out.glob("*.html"))


def port_pixels():
    pixels = np.full((800, 1400), 20, np.uint8)
    for index, (row, col) in enumerate(CENTRES):
        pixels[row - 1 : row + 2, col - 5 : col + 6] = 200 - 5 * index
    return pixels


@pytest.fixture(scope="module")
def port(toy_engine, tmp_path_factory):
    return report(toy_engine, tmp_path_factory.mktemp("ports") / "oslo/B08.tif", port_pixels())


@pytest.fixture
def page(browser, port):
    with opened(browser, port) as each:
        yield each


def on_screen(page, row, col):
    settle(page)
    x, y = page.evaluate(f"onCanvas(view, {col + 0.5}, {row + 0.5})")
    box = page.locator("#marks").bounding_box()
    return box["x"] + x, box["y"] + y


def is_marked(page, row, col):
    """Whether anything is drawn on the map's marks within a ring's reach of that pixel."""
    settle(page)
    return page.evaluate(
        f"""$("marks").getContext("2d").getImageData(
            ...onCanvas(view, {col}, {row}).map(at => at - 11), 22, 22).data.some(Boolean)"""
    )


def chosen_row(page):
    """The scene row of the ship on the card, by its place."""
    lat, lon = map(float, page.inner_text("#position").split(","))
    _, [y] = warp.transform("EPSG:4326", UTM["crs"], [lon], [lat])
    return round((UTM["transform"].f - y) / 10 - 0.5)


def column(page, number):
    return page.locator(f"#rows td:nth-child({number})").all_inner_texts()


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_slider_to(page, share):
    box = page.locator("#least").bounding_box()
    y = box["y"] + box["height"] / 2
    drag(page, (box["x"] + 8, y), (box["x"] + share * box["width"], y))


def test_the_map_zooms_pans_and_gives_the_ship_that_was_clicked(page):
    assert page.title() == "oslo/B08.tif"
    assert page.locator("#map").bounding_box()["width"] > 0.6 * 1280
    page.mouse.click(*on_screen(page, *CENTRES[8]))
    page.mouse.click(*on_screen(page, 700, 200))
    assert chosen_row(page) == CENTRES[8][0], "a click on open sea picks nothing"

    page.mouse.click(*on_screen(page, *CENTRES[0]))
    assert chosen_row(page) == CENTRES[8][0], "a shared mark zooms in, and does not guess"
    for row, col in CENTRES[1::-1]:
        page.mouse.click(*on_screen(page, row, col))
        assert chosen_row(page) == row

    x, y = on_screen(page, 290, 480)
    drag(page, (x, y), (x + 90, y - 40))
    page.mouse.wheel(0, -250)
    page.wait_for_function("view.scale > 7")
    assert on_screen(page, 290, 480) == pytest.approx((x + 90, y - 40), abs=2)

    [lon], [lat] = warp.transform(UTM["crs"], "EPSG:4326", [504_805], [4_897_095])
    shown = re.fullmatch(r"(.+)°N (.+)°E", page.inner_text("#pointer")).groups()
    assert tuple(map(float, shown)) == pytest.approx((lat, lon), abs=3e-5)
    metres = int(page.inner_text("#scaleText").removesuffix(" m"))
    width = on_screen(page, 290, 480 + metres / 10)[0] - on_screen(page, 290, 480)[0]
    assert page.locator("#scaleBar").bounding_box()["width"] == pytest.approx(width, rel=0.01)

    page.keyboard.press("0")
    page.set_viewport_size({"width": 1700, "height": 950})
    settle(page)
    assert on_screen(page, 0, 1399)[0] > 1000 and is_marked(page, *CENTRES[-1])


def test_decisions_by_key_and_mouse_outlive_a_reload_and_download(browser, page, port, tmp_path):
    for key in "kkrru":
        page.keyboard.press(key)
    page.locator("#rows tr").nth(5).click()
    page.click("#keep")
    page.reload()
    assert "".join(column(page, 11)[:7]) == "✓✓✕––✓–"  # noqa: RUF001
    assert page.inner_text("#progressText") == "4 of 12 reviewed"
    assert chosen_row(page) == CENTRES[6][0]

    kept_rows = {CENTRES[index][0] for index in (0, 1, 5)}
    ours = table(path := download(page, "CSV", tmp_path))
    theirs = [row for row in table(port.with_suffix(".csv")) if float(row["row"]) in kept_rows]
    assert path.name == "oslo_B08.kept.csv" and len(ours) == 3
    assert ours == [{k: v.removesuffix(".0") for k, v in row.items()} for row in theirs]
    every = json.loads(port.with_suffix(".geojson").read_text())["features"]
    points = json.loads(download(page, "GeoJSON", tmp_path).read_text())["features"]
    assert points == [each for each in every if each["properties"]["row"] in kept_rows]

    with opened(browser, port) as elsewhere:
        assert elsewhere.inner_text("#progressText") == "0 of 12 reviewed"
        elsewhere.keyboard.press("?")
        elsewhere.set_input_files("#loadLabels", download(page, "Labels", tmp_path))
        elsewhere.get_by_text("4 of 12 reviewed").wait_for()
        elsewhere.get_by_role("button", name="Undecided 8").click()
        elsewhere.get_by_role("button", name="Keep the 8 undecided").click()
        assert elsewhere.inner_text("#empty") == "Every ship is reviewed."


def test_the_score_filter_holds_still_and_agrees_with_list_and_map(page):
    before = page.locator("#least").bounding_box()
    drag_slider_to(page, 0.85)
    least, shown = float(page.input_value("#least")), page.inner_text("#shown")
    passing = sum(1 / (1 + np.exp(-toy.logits_of(200 - 5 * np.arange(12)))) >= least)
    assert 2 < passing < 11 and shown == f"1 to {passing} of {passing}"
    assert is_marked(page, *CENTRES[2]) and not is_marked(page, *CENTRES[-1])

    page.goto("about:blank")
    page.go_back()
    assert (float(page.input_value("#least")), page.inner_text("#shown")) == (least, shown)
    page.focus("#least")
    page.keyboard.press("End")
    assert page.inner_text("#empty") == "The filters above hide all 12 ships."
    assert not is_marked(page, *CENTRES[0]) and page.is_disabled("#keep")
    assert page.locator("#least").bounding_box() == before


def test_a_position_stays_selected(page):
    cell = page.locator("#rows tr:nth-child(3) td:nth-child(8)")
    box = cell.bounding_box()
    drag(page, (box["x"] + 2, box["y"] + 20), (box["x"] + box["width"] - 2, box["y"] + 20))
    assert page.evaluate("getSelection().toString()").strip() == cell.inner_text()
    page.click("#position")
    assert page.evaluate("getSelection().toString()") == page.inner_text("#position")


def test_on_a_phone_the_picture_length_and_buttons_are_in_view_together(browser, port):
    with opened(browser, port, PHONE) as page:
        page.locator("#rows tr").nth(9).tap()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        for part in ("#closeUp", "#measures", "#keep"):
            box = page.locator(part).bounding_box()
            assert -1 < box["y"] < box["y"] + box["height"] < 741
        page.tap("#reject")
        assert page.inner_text("#progressText") == "1 of 12 reviewed"

        page.evaluate("scrollTo(0, 0)")
        fingers, (x, y) = page.context.new_cdp_session(page), on_screen(page, *CENTRES[10])
        width = on_screen(page, 0, 10)[0] - on_screen(page, 0, 0)[0]
        for kind, reach in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
            points = [{"x": x + side * reach, "y": y} for side in (-1, 1)]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        assert on_screen(page, 0, 10)[0] - on_screen(page, 0, 0)[0] == pytest.approx(3 * width)


def test_a_run_whose_filters_left_nothing_says_so(browser, toy_engine, tmp_path):
    path = report(toy_engine, tmp_path / "a.tif", port_pixels()[:400, :600], "--min-length", 500)
    with opened(browser, path) as page:
        assert "6 removed by the run's filters" in page.inner_text("#empty")
        for key in ("k", "u", "ArrowDown", "+"):
            page.keyboard.press(key)


def test_many_ships_on_a_long_unlocated_scene_with_a_hostile_name(browser, toy_engine, tmp_path):
    pixels = np.full((100, 20_000), 20, np.uint8)
    pixels[5::20, 5::50] = np.random.default_rng(0).integers(130, 256, (5, 400))
    path = report(toy_engine, tmp_path / NAME, pixels, place={})
    assert not re.search(r"https?:|url\(", path.read_text(encoding="utf-8"))
    with opened(browser, path) as page:
        assert page.title() == page.inner_text("h1") == f"{tmp_path.name}/{NAME}"
        assert page.inner_text("#scaleText").endswith("pixels") and page.is_hidden("#saveGeojson")
        assert column(page, 3) == sorted(column(page, 3), reverse=True)
        page.get_by_role("button", name="Ship", exact=True).click()
        page.click("#next")
        assert column(page, 2) == [str(number) for number in range(51, 101)]
        assert page.evaluate("document.querySelectorAll('*').length") < 1000

        # The overview is shrunk 7 times, and the close-up still has the ship's one pixel.
        page.locator("#rows tr").nth(3).click()
        page.keyboard.press("o")
        page.wait_for_function(
            """() => {
              const { width } = $("closeUp"), pen = $("closeUp").getContext("2d");
              const at = share => pen.getImageData(share * width, width / 2, 1, 1).data[0];
              return width > 250 && at(0.5) > 240 && at(0.53) < 30;
            }"""
        )
        page.keyboard.press("k")
        [row] = table(download(page, "CSV", tmp_path))
        assert (row["id"], row["lon"], row["scene"]) == ("54", "", "'" + NAME)

        drag_slider_to(page, 0.95)
        page.evaluate(
            "addEventListener('beforeprint', () => window.printed = $('rows').rows.length)"
        )
        listed, sheets = (
            int(page.inner_text("#shown").split()[-1]),
            page.pdf().count(b"/Type /Page\n"),
        )
        assert page.evaluate("printed") == listed > 500 and sheets > listed / 60
        assert len(column(page, 2)) == 50


@pytest.mark.parametrize("grid", ["rotated", "antimeridian", "RPCs", None])
def test_downloaded_labels_are_the_very_pixels(browser, toy_engine, tmp_path, grid):
    pixels = np.maximum(toy.scene(), bar((150, 210), (70, 105), 60, 7, 40))
    pixels[70, 105] = 20  # a hole
    scene = tmp_path / "a.tif"
    with opened(browser, report(toy_engine, scene, pixels, place=GRIDS.get(grid, {}))) as page:
        page.get_by_role("button", name="Score").click()
        rejected = int(page.inner_text("#shipName").split()[1])
        page.keyboard.press("r")
        page.click("#keepRest")
        labels = download(page, "Labels", tmp_path / "Downloads")
    numbered = toy.ndimage.label(pixels > 128, toy.EIGHT_WAYS)[0]
    [pair] = find_pairs([labels])
    assert pair.image == scene and not pair.undecided().any()
    np.testing.assert_array_equal(pair.rejected(), numbered == rejected)
    np.testing.assert_array_equal(pair.truth(), (numbered > 0) & (numbered != rejected))


def test_eval_counts_only_what_was_searched_and_reviewed(browser, toy_engine, tmp_path):
    [west, east], [south, north] = warp.transform(
        UTM["crs"], "EPSG:4326", [500_000, 505_600], [4_896_000, 4_900_000]
    )
    pixels, filters = port_pixels(), ("--bbox", west, south, east, north, "--min-area", 9)
    pixels[30, 30] = 255
    with opened(browser, report(toy_engine, tmp_path / "a.tif", pixels, *filters)) as page:
        assert page.inner_text("#progressText") == "0 of 6 reviewed"
        for key in "kkr":
            page.keyboard.press(key)
        labels, scores = download(page, "Labels", tmp_path), tmp_path / "scores.json"
    assert main(["eval", str(labels), f"--engine={toy_engine}", f"--json={scores}"]) == 0
    ours = next(iter(json.loads(scores.read_text())["scores"].values()))
    assert (ours["ships"], ours["found"], ours["false_pixels"]) == (2, 2, 33)
