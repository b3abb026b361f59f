"""Headless Chromium with no network, for tests of pages."""

import os
import shutil
from contextlib import contextmanager

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    executable = next(filter(None, map(shutil.which, _NAMES)), None)
    if executable is None:
        pytest.skip("no Chromium on PATH, so the pages were not opened in a browser")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is missing, so no page was opened")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_OFFLINE + ["--no-sandbox"] * is_root)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, width=1200, **options):
    """The page at `path`. On leaving, it must have logged no error and asked for nothing but files."""
    context = browser.new_context(viewport={"width": width, "height": 900}, offline=True, **options)
    page, problems = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    try:
        page.goto(path.as_uri())
        yield page
        assert problems == []
    finally:
        context.close()


def draw_charts(page):
    """Scroll to each chart that is not folded away, and wait until it is drawn. Returns how many there were."""
    charts = page.locator(".chart:not(details:not([open]) .chart)").element_handles()
    for chart in charts:
        chart.evaluate("chart => chart.scrollIntoView()")
        page.wait_for_function("chart => 'drawn' in chart.dataset", arg=chart)
    return len(charts)
