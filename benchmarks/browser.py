"""The machine's own Chromium, driven by Playwright. Shared with the tests."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, expect, sync_playwright


def program() -> str | None:
    # The headless shell draws no window around a page, which takes much of the processor's time.
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launched() -> Iterator[Browser]:
    expect.set_options(timeout=60_000)
    # Chromium calls home as it starts, unless no name resolves.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program(), args=[offline])) as browser,
    ):
        yield browser
