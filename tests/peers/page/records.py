"""The list of records: its order, its filters and its figures."""

from pathlib import Path

from pages import KIB, MIB, build_faults, dump_page, losing, run_page, sample
from playwright.sync_api import Page, expect


def check_a_large_leak_is_above_many_small_growing_holders(page: Page) -> None:
    page.goto(run_page("--growth", build_faults(), "grow", str(191 * MIB)))
    expect(page.locator("#kinds .growing")).to_have_text("growing 60")
    first = page.locator("#records summary").first
    expect(first.locator(".badge")).to_have_text("definitely lost")
    expect(first.locator(".size")).to_have_text("191 MiB")


def check_a_click_on_a_kind_lists_that_kind(page: Page) -> None:
    page.goto(dump_page("sample", sample()))
    badges, button = page.locator("#records .badge"), page.locator("#kinds .definite")
    expect(badges).to_have_count(10)
    button.click()
    expect(badges).to_have_text(["definitely lost"] * 3)
    expect(button).to_be_focused()
    button.click()
    expect(badges).to_have_count(10)
    button.click()
    page.click("#kinds .all")
    expect(badges).to_have_count(10)


def check_counts_follow_the_search_and_name_what_is_hidden(page: Page) -> None:
    Path("known.supp").write_text("leak:cuStreamCreate\n")
    page.goto(dump_page("sample", sample(), options=("--suppressions=known.supp",)))
    count = page.locator("#records-count")
    page.fill("#search", "cuMemAlloc_v2")
    expect(page.locator("#kinds .all")).to_have_text("all 2")
    expect(page.locator("#kinds .definite")).to_have_text("definitely lost 1")
    expect(page.locator("#kinds .possible")).to_have_text("possibly lost 0")
    page.click("#kinds .possible")
    expect(count).to_have_text("No listed record matches. Hidden matches of other kinds: 2.")
    page.click("#kinds .all")
    page.fill("#search", "cuStreamCreate")
    expect(count).to_have_text("No listed record matches. Hidden matches that are suppressed: 1.")
    page.click("#kinds .suppressed")
    expect(count).to_have_text("1 of 1 record.")
    page.fill("#search", "nowhere")
    expect(count).to_have_text("No record matches.")


def check_sizes_are_rounded_before_their_unit_is_chosen(page: Page) -> None:
    sizes = {
        1024 * MIB - 1: "1.0 GiB",
        MIB - 1: "1.0 MiB",
        1023 * KIB: "1023 KiB",
        100 * KIB - 1: "100 KiB",
        KIB: "1.0 KiB",
        KIB - 1: "1023 B",
    }
    page.goto(dump_page("sizes", losing(*sizes)))
    expect(page.locator("#records .size")).to_have_text(list(sizes.values()))
