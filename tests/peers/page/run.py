#!/usr/bin/env python3
"""Usage: run.py [--screenshot FILE.png] [NAME...]

Uses the HTML report in headless Chromium. Each function named check_* in the modules beside this
one gets a new browser tab and an empty folder. NAMEs choose the checks whose names contain one.
"""
# debian: chromium fonts-dejavu-core
# pypi: playwright==1.66.1

import argparse
import contextlib
import importlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pages import ROOT, build_gemm, run_page
from playwright.sync_api import Browser, Page, sync_playwright

QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

Check = Callable[[Page], None]


def checks() -> Iterator[tuple[str, Check]]:
    for path in sorted(Path(__file__).parent.glob("*.py")):
        for name, check in vars(importlib.import_module(path.stem)).items():
            if name.startswith("check_"):
                yield f"{path.stem}.{name}", check


def use(browser: Browser, check: Check) -> None:
    """Also requires that no script fails or opens a dialog, and that nothing is fetched."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        page = browser.new_page(viewport={"width": 1200, "height": 1120}, offline=True)
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        requests: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        check(page)
        assert not faults, faults
        assert all(url.startswith("file:") and url.endswith(".html") for url in requests), requests
        page.close()


def save_picture(page: Page, path: Path) -> None:
    page.goto(run_page("--growth", f"--source-root={ROOT}/tests/programs", build_gemm()))
    height = page.locator("section").last.evaluate("records => records.offsetTop")
    page.screenshot(
        path=path, full_page=True, clip={"x": 0, "y": 0, "width": 1200, "height": height}
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("--screenshot", type=Path, help="also save the documentation's picture")
    parser.add_argument("names", nargs="*", default=[""])
    arguments = parser.parse_args()
    chosen = [(name, it) for name, it in checks() if any(part in name for part in arguments.names)]
    assert chosen, "no check has such a name"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        )
        for name, check in chosen:
            print(name, flush=True)
            use(browser, check)
        if arguments.screenshot:
            path = arguments.screenshot.resolve()
            use(browser, lambda page: save_picture(page, path))


if __name__ == "__main__":
    main()
