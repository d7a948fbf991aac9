import pytest
from playwright.async_api import expect

from cellwright.dev.workspace import HOST
from tests.support.browser import WINDOW, chromium
from tests.support.waiting import DEADLINE_SECONDS


@pytest.fixture
async def page():
    """Fails its test if a script throws, breaks the security policy or calls another host."""
    faults = []

    def check_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith(f"http://{HOST}:"):
            faults.append(request.url)

    expect.set_options(timeout=DEADLINE_SECONDS * 1000)
    async with chromium() as browser:
        page = await browser.new_page(viewport=WINDOW, locale="en-US", timezone_id="Asia/Kolkata")
        page.set_default_timeout(DEADLINE_SECONDS * 1000)
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", check_message)
        page.on("request", check_request)
        yield page
    assert faults == []
