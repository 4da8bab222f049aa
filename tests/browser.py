"""A real browser, at a laptop's width."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


@contextmanager
def browser_page(**options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800}, **options)
        page.set_default_timeout(120_000)
        yield page
