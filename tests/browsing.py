"""Chromium under Playwright, for the browser tests."""

import shutil
import threading
from contextlib import contextmanager

import pytest

from hemil.report.viewer import Source, ViewerServer

# Without these, Chromium calls its maker's servers.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        api.expect.set_options(timeout=30_000)
        yield browser
        browser.close()


def reader_of(made):
    study, _, results = made
    return lambda: Source({"": study}, results)


@contextmanager
def serving(read):
    with ViewerServer(read) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
