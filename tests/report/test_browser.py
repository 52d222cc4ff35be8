import os
import shutil

import pytest

import stlkit
from stlkit.report.html import render_html_page
from tests.report.samples import MARKUP_TEXT, make_sample_report

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.mark.skipif(CHROMIUM is None, reason="There is no Chromium on the PATH.")
def test_page_loads_without_errors_or_requests_and_escapes_user_text(tmp_path):
    from playwright.sync_api import sync_playwright

    results = stlkit.run("data ships = naval(n=4) require north = always (y > 25) check on ships")
    path = tmp_path / "report.html"
    path.write_text(render_html_page(results | {MARKUP_TEXT: make_sample_report(MARKUP_TEXT)}), encoding="utf-8")
    page_events, requests = [], []
    with sync_playwright() as playwright:
        # Chromium has no sandbox for root; Playwright passes --no-sandbox where this is false.
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=CHROMIUM_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(viewport={"width": 900, "height": 700})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: page_events.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert "FAIL" in page.inner_text("body")
        assert "<img src=x onerror=alert(1)>" in page.inner_text("section:last-of-type h2")
        assert page.locator("img, script").count() == 0
        assert page.locator("figure > svg").count() == page.locator("figure").count() >= 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 900
        browser.close()
    assert (page_events, requests) == ([], [path.as_uri()])
