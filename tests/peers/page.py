#!/usr/bin/env python3
"""Usage: page.py [SCREENSHOT.png]

Uses the HTML report in headless Chromium: test-gemm's, a hostile one and one of 50,000 sites.
With an argument, it also saves the picture of test-gemm's that the documentation shows.
"""
# debian: chromium fonts-dejavu-core
# pypi: playwright==1.66.1

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
CLI = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release/report-cli"
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MANY_SITES = 50_000
MOST_ELEMENTS = 20_000

Dump = dict[str, Any]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def sample() -> Dump:
    return dict(json.loads((ROOT / "tests/samples/dump-v1.json").read_text()))


def write_page(name: str, *dumps: Dump) -> str:
    paths = [Path(f"{name}.{index}.json") for index in range(len(dumps))]
    for path, dump in zip(paths, dumps, strict=True):
        path.write_text(json.dumps(dump))
    run(CLI, "summarize", "--format=html", f"--log-file={name}.html", *paths)
    return Path(f"{name}.html").resolve().as_uri()


def run_page(*arguments: str) -> str:
    run(CLI, "run", "--format=html", "--log-file=run.html", *arguments)
    return Path("run.html").resolve().as_uri()


def width(page: Page, function: str) -> float:
    box = page.locator("#flame").get_by_role("button", name=function, exact=True).first
    return float(box.evaluate("box => box.offsetWidth"))


def check_gemm(page: Page, screenshot: Path | None) -> None:
    run(ROOT / "tests/driver/build", ".")
    run(ROOT / "tests/programs/gemm/build", ".")
    page.goto(run_page("--growth", "--explain", "./test-gemm"))
    expect(page.locator("#verdict")).to_contain_text("growing site")
    for memory in ["Host heap", "Device", "Handles"]:
        expect(page.get_by_role("img", name=f"{memory} over time")).to_be_visible()
    first = page.locator("details:has(.growing)").first
    first.click()
    expect(first.locator(".holder").first).to_contain_text("kernels")
    expect(first.locator(".code").first).to_be_visible()
    if screenshot:
        page.mouse.move(0, 0)
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=screenshot)

    before = width(page, "GEMM")
    page.locator("#flame").get_by_role("button", name="GEMM", exact=True).first.click()
    assert width(page, "GEMM") == width(page, "main") > before
    page.click("#unzoom")
    assert width(page, "GEMM") == before
    expect(page.locator("#flame")).not_to_contain_text("std::")
    page.check("#libraries")
    expect(page.locator("#flame")).to_contain_text("std::")
    page.check("#inverted")
    assert width(page, "operator new") > width(page, "main")
    page.select_option("#view", label="Device at its peak")
    expect(page.locator("#flame")).to_contain_text("cuMemAlloc")

    page.fill("#search", "GEMM()::kernels host")
    expect(page.locator("summary .badge").first).to_have_text("growing")
    page.fill("#search", "Layer::read")
    page.locator("details:has(.definite)").first.click()
    expect(page.locator(".detail")).to_contain_text("which were freed at")
    page.locator("#kinds .definite").click()
    expect(page.locator("summary .definite")).to_have_count(0)

    page.goto(run_page("./test-gemm-fixed"))
    expect(page.locator("#verdict")).to_have_text("No errors")
    expect(page.locator("#timeline-note")).to_contain_text("--growth")


def check_hostile_text(page: Page) -> None:
    hostile = "</script><img src=x onerror=alert(1)>"
    dump, other = sample(), sample()
    dump["process"]["command"] = [hostile]
    dump["process"]["host"] = dump["modules"][1]["path"] = hostile
    dump["notes"] = dump["incomplete"] = [hostile]
    dump["stacks"][0]["function"] = hostile
    other["process"]["pid"] += 1
    page.goto(write_page("hostile", dump, other))
    expect(page.locator("#verdict")).to_contain_text("Not fully checked")
    for row in page.locator("summary").all():
        row.click()
    for part in ["#problems", "#about", "#flame", "#records"]:
        expect(page.locator(part)).to_contain_text(hostile.removeprefix("</"))
    expect(page.locator("img")).to_have_count(0)
    page.select_option("#process", index=1)
    expect(page.locator("#command")).to_have_text(r"./app two\ words")


def check_many_sites(page: Page) -> None:
    """Bounds the page's size, which unlike its speed does not depend on the machine."""
    dump = sample()
    dump["frames"] = [[0, 4096]] + [[1, 0x100000 + 16 * index] for index in range(MANY_SITES)]
    dump["stacks"] = [
        {"function": "malloc", "frames": [0] + [1 + (site >> shift) for shift in range(17)]}
        for site in range(MANY_SITES)
    ]
    dump["host"]["records"] = [
        {"stack": site, "kind": "definite", "bytes": 100 + site % 900, "blocks": 1}
        for site in range(MANY_SITES)
    ]
    for section in ["device", "pinned", "handles", "errors"]:
        del dump[section]
    address = write_page("many", dump)
    start = time.monotonic()
    page.goto(address)
    expect(page.locator("#count")).to_have_text("50 of 50,000 records")
    loaded = time.monotonic()
    assert page.locator("*").count() < MOST_ELEMENTS
    page.click("#more")
    expect(page.locator("details")).to_have_count(100)
    typed = time.monotonic()
    page.fill("#search", f"app+{0x100000 + 16 * (MANY_SITES - 1):#x}")
    expect(page.locator("#count")).to_have_text("1 of 1 record")
    searched = time.monotonic()
    page.check("#inverted")
    assert page.locator("*").count() < MOST_ELEMENTS
    print(
        f"{MANY_SITES:,} sites: {Path('many.html').stat().st_size / 1e6:.1f} MB, "
        f"opened in {loaded - start:.1f} s, searched in {searched - typed:.2f} s"
    )


def main() -> None:
    screenshot = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.chdir(scratch)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        )
        page = browser.new_page(viewport={"width": 1200, "height": 1120}, offline=True)
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        requests: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        check_hostile_text(page)
        check_many_sites(page)
        check_gemm(page, screenshot)
        assert not faults, faults
        assert all(url.startswith("file:") and url.endswith(".html") for url in requests), requests


if __name__ == "__main__":
    main()
