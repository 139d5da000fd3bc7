"""Headless Chromium, and the page's server on a free loopback port."""

import shutil
import threading
from contextlib import contextmanager

from runspan.devtools import open_source
from runspan.devtools.web.access import new_token
from runspan.devtools.web.api import Api, Doctor
from runspan.devtools.web.server import PageServer

QUIET = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
)


@contextmanager
def serving(source, llm=None, *, port=0, token=None):
    """Gives the address to open, with its token."""
    doctor = Doctor(llm, "test/model") if llm else Doctor(None, "there is none")
    with (
        open_source(source) as opened,
        PageServer(Api(opened, doctor), "127.0.0.1", port, token or new_token()) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    assert program, "these need chromium on PATH, as from: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()
