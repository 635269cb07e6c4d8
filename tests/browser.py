"""Fixtures for tests in Chromium. A conftest.py imports them."""

import shutil

import pytest

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    """For one module, because Playwright keeps an event loop running in this thread."""
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if found is None:
        pytest.skip("Chromium is not on PATH, so the pages are not tested in a browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on any error in the page. `page.requested` has every address that it asked for.

    A test that silences the server sets `page.offline`, which excuses the requests that then fail.
    """
    context = browser.new_context(ignore_https_errors=True, viewport={"width": 1280, "height": 800})
    page, errors = context.new_page(), []
    page.set_default_timeout(120_000)  # The pages are tested for what they show, not for how soon.
    page.requested, page.offline = [], False
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    yield page
    context.close()
    assert [error for error in errors if not (page.offline and "net::ERR_" in error)] == []
