"""Real Chromium, driven by Playwright."""

import contextlib

from playwright.async_api import Error, async_playwright

from scripts.install_browser import FLAGS, MISSING, find_chromium

WINDOW = {"width": 1440, "height": 860}


@contextlib.asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        try:
            browser = await playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
        except Error as error:
            raise RuntimeError(MISSING) from error
        try:
            yield browser
        finally:
            await browser.close()
