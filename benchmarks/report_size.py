"""The report of a sweep as long as the headline: its time, its size and how soon it responds.

python benchmarks/report_size.py [DIR]

Without DIR, it first measures 8,065 small points of 100 samples each.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import command, report, scratch
from playwright.sync_api import sync_playwright

SWEEP = ("kernel=saxpy", "size=range(128,8193)", "iterations=100", "warmup=0", "cache=warm")


def main(folder: Path) -> None:
    started, before = time.monotonic(), os.times()
    subprocess.run([sys.executable, "-m", "runner", "report", folder], check=True)
    elapsed_s, page_path = time.monotonic() - started, folder.absolute() / "report.html"
    report("Written in", f"{elapsed_s:.2f} s", "5 s", elapsed_s <= 5)
    after = os.times()
    cpu_s = after.children_user + after.children_system
    report("CPU time", f"{cpu_s - before.children_user - before.children_system:.2f} s")
    size_mb = page_path.stat().st_size / 1e6
    report("Size", f"{size_mb:.1f} MB", "15 MB", size_mb < 15)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page()
        started = time.monotonic()
        page.goto(page_path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        report("Every chart drawn after", f"{time.monotonic() - started:.2f} s")
        zoom_ms = page.evaluate(
            """async () => {
                const chart = document.querySelector(".chart"), started = performance.now();
                const [low, high] = chart.layout.xaxis.range;
                await Plotly.relayout(chart, {"xaxis.range": [low, (low + high) / 2]});
                await new Promise(requestAnimationFrame);
                return performance.now() - started;
            }"""
        )
        report("A zoom takes", f"{zoom_ms:.0f} ms")


if __name__ == "__main__":
    with scratch() as temporary:
        if not sys.argv[1:]:
            arguments = command(temporary, *SWEEP, "tracking=none")
            subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        main(Path(sys.argv[1]) if sys.argv[1:] else temporary / "sweep")
