"""Three pages used from top to bottom: test-gemm's, a hostile one and one of 50,000 sites."""

import time
from pathlib import Path

from pages import build_gemm, dump_page, losing, run_page, sample
from playwright.sync_api import Page, expect

MANY_SITES = 50_000
MOST_ELEMENTS = 20_000


def width(page: Page, function: str) -> float:
    box = page.locator("#flame").get_by_role("button", name=function, exact=True).first
    return float(box.evaluate("box => box.offsetWidth"))


def check_gemm(page: Page) -> None:
    page.goto(run_page("--growth", "--explain", build_gemm()))
    expect(page.locator("#verdict")).to_contain_text("1 growing holder")
    for memory in ["Host heap", "Device", "Handles"]:
        for part in ["#timeline", "#holder-timelines"]:
            chart = page.locator(part).get_by_role("img", name=f"{memory} over time")
            expect(chart).to_be_visible()
    expect(page.locator("#holder-timelines .holder")).to_contain_text("GEMM()::kernels")
    first = page.locator("#records details:has(.growing)").first
    first.click()
    expect(first.locator(".holder").first).to_contain_text("kernels")
    expect(first.locator(".code").first).to_be_visible()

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
    expect(page.locator("#records .badge").first).to_have_text("growing")
    page.fill("#search", "Layer::read")
    page.locator("#records details:has(.definite)").first.click()
    expect(page.locator("#records .detail")).to_contain_text("which were freed at")

    page.goto(run_page("./test-gemm-fixed"))
    expect(page.locator("#verdict")).to_have_text("No leaks or errors")
    expect(page.locator("#timeline-note")).to_contain_text("--growth")


def check_hostile_text(page: Page) -> None:
    hostile = "</script><img src=x onerror=alert(1)>"
    dump, other = sample(), sample()
    dump["process"]["command"] = [hostile]
    dump["process"]["host"] = dump["modules"][1]["path"] = hostile
    dump["notes"] = dump["incomplete"] = [hostile]
    dump["stacks"][0]["function"] = hostile
    other["process"]["pid"] += 1
    page.goto(dump_page("hostile", dump, other))
    expect(page.locator("#verdict")).to_contain_text("Not fully checked")
    while page.locator("details:not([open])").count():
        page.locator("details:not([open]) summary").first.click()
    for part in ["#problems", "#about", "#findings", "#flame", "#records"]:
        expect(page.locator(part)).to_contain_text(hostile.removeprefix("</"))
    expect(page.locator("img")).to_have_count(0)
    page.select_option("#process", index=1)
    expect(page.locator("#about")).to_contain_text(r"./app two\ words")


def check_many_sites(page: Page) -> None:
    """Bounds the page's size, which unlike its speed does not depend on the machine."""
    dump = losing(*(100 + site % 900 for site in range(MANY_SITES)))
    dump["frames"] = [[0, 4096]] + [[1, 0x100000 + 16 * index] for index in range(MANY_SITES)]
    dump["stacks"] = [
        {"function": "malloc", "frames": [0] + [1 + (site >> shift) for shift in range(17)]}
        for site in range(MANY_SITES)
    ]
    address = dump_page("many", dump)
    start = time.monotonic()
    page.goto(address)
    expect(page.locator("#records-count")).to_have_text("50 of 50,000 records.")
    loaded = time.monotonic()
    expect(page.locator("#findings-count")).to_contain_text("The last 49,000 are left out")
    assert page.locator("*").count() < MOST_ELEMENTS
    page.click("#records-more")
    expect(page.locator("#records details")).to_have_count(100)
    typed = time.monotonic()
    page.fill("#search", f"app+{0x100000 + 16 * (MANY_SITES - 1):#x}")
    expect(page.locator("#records-count")).to_have_text("1 of 1 record.")
    searched = time.monotonic()
    page.check("#inverted")
    assert page.locator("*").count() < MOST_ELEMENTS
    print(
        f"{MANY_SITES:,} sites: {Path('many.html').stat().st_size / 1e6:.1f} MB, "
        f"opened in {loaded - start:.1f} s, searched in {searched - typed:.2f} s"
    )
