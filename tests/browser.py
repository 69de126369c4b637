"""The Chromium on PATH, driven by Playwright, with no way to the network."""

import shutil
from contextlib import contextmanager

import pytest

OFFLINE = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 390, "height": 740}, "is_mobile": True, "has_touch": True}


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@contextmanager
def opened(browser, path, device=DESKTOP):
    """A script error, or a request for anything but a local file, fails the test."""
    faults = []
    with browser.new_context(**device) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: "http" in request.url[:4] and faults.append(request.url))
        page.goto(path.as_uri())
        settle(page)
        yield page
    assert not faults


def settle(page):
    """Until what was asked for is drawn."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=button, exact=True).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path
