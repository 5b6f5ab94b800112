"""A real Chromium, for the HTML report."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, file, **options):
    """The page, which must ask for nothing else and log nothing: a breach of its own policy would be logged."""
    tab = browser.new_page(**options)
    tab.set_default_timeout(60_000)
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(error.message))
    tab.goto(file.as_uri())
    yield tab
    tab.close()
    assert (len(requests), complaints) == (1, []), (requests, complaints)
