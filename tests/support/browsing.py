"""Start headless Chromium, for the tests of the report and of MLflow's UI."""

import os
from contextlib import contextmanager

from kit import require
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright:
        # Chromium refuses to run its sandbox as root.
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()
