"""Headless Chromium. Import the two fixtures into a test module or a conftest to use them."""

import os
import shutil
from dataclasses import dataclass, field
from typing import Any

import pytest

_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")


@dataclass
class PageVisit:
    page: Any
    errors: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright keeps an event loop running in the main thread."""
    if not (executable := next(filter(None, map(shutil.which, _EXECUTABLES)), None)):
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture(name="open_page")
def open_page_fixture(browser):
    """A function that opens a URL and records the page's errors and further requests."""
    context = browser.new_context()
    context.set_default_timeout(60_000)

    def open_url(url):
        visit = PageVisit(context.new_page())
        page, errors, requests = visit.page, visit.errors, visit.requests
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: request.url != url and requests.append(request.url))
        page.goto(url)
        return visit

    yield open_url
    context.close()
