"""Start headless Chromium, for the tests of the report and of MLflow's UI."""

import os
from contextlib import contextmanager

from kit import require
from playwright.sync_api import sync_playwright

# Playwright's `route` could also block other hosts, but it turns off the browser's cache.
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright:
        # Chromium refuses to run its sandbox as root.
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0, args=[_ONLY_LOOPBACK]
        )
        yield browser
        browser.close()
