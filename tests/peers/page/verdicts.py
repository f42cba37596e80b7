"""The verdict at the top of the page, and the menu of processes."""

import re

from pages import MIB, build_faults, dump_page, losing, run_page, sample
from playwright.sync_api import Page, expect


def expect_verdict(page: Page, tone: str, text: str | re.Pattern[str]) -> None:
    expect(page.locator("#verdict")).to_have_text(text)
    expect(page.locator("#verdict")).to_have_class(tone)


def check_a_crash_is_named(page: Page) -> None:
    program = build_faults()
    for fault, signal in [("abort", "ABRT"), ("null-write", "SEGV"), ("double-free", "ABRT")]:
        page.goto(run_page(program, fault))
        expect_verdict(page, "bad", re.compile(f"^Crashed with SIG{signal}; .*no leaks found$"))
    page.goto(run_page(program, "100", "abort"))
    expect_verdict(page, "bad", "Crashed with SIGABRT; leaked 100 B")
    page.goto(run_page(program, "terminate"))
    expect_verdict(page, "unsure", "Killed by SIGTERM; no leaks found")
    page.goto(run_page(program))
    expect_verdict(page, "good", "No leaks or errors")


def check_a_loss_is_named_whatever_the_options(page: Page) -> None:
    for option, tone in [
        ("--leak-check=full", "bad"),
        ("--leak-check=summary", "bad"),
        ("--leak-check=no", "bad"),
        ("--errors-for-leak-kinds=none", "unsure"),
    ]:
        page.goto(dump_page("lost", losing(5_000_000), options=(option,)))
        expect_verdict(page, tone, "Leaked 4.8 MiB")
    page.goto(dump_page("kept", losing(5_000_000, kind="reachable")))
    expect_verdict(page, "good", "No leaks or errors")
    page.goto(dump_page("sample", sample()))
    leaked = "leaked 3.1 KiB of host memory, 24.0 KiB of device memory, 2 handles"
    expect_verdict(page, "bad", f"Killed by SIGTERM; {leaked}; 3 errors")


def check_a_snapshot_is_not_counted_again(page: Page) -> None:
    snapshot = losing(100)
    snapshot["ending"] = {"running": {"number": 1, "reason": {"signal": 12}}}
    page.goto(dump_page("snapshots", snapshot, losing(100)))
    expect_verdict(page, "bad", "Leaked 100 B")
    expect(page.locator("#process option")).to_have_count(2)


def several_processes() -> str:
    return dump_page("several", losing(pid=1), losing(16, 8, pid=2), losing(300 * MIB, pid=3))


def check_the_menu_has_sizes_and_opens_on_the_largest(page: Page) -> None:
    page.goto(several_processes())
    labels = ["leaked 300 MiB · ./app-3", "leaked 24 B · ./app-2", "no leaks or errors · ./app-1"]
    expect(page.locator("#process option")).to_contain_text(labels)
    expect(page.locator("#totals")).to_contain_text("300 MiB")


def check_back_and_reload_restore_the_controls_and_apply_them(page: Page) -> None:
    page.goto(several_processes())
    page.select_option("#process", index=1)
    page.fill("#search", "app+0x1001")
    page.click("#kinds .definite")
    page.check("#inverted")
    page.goto(dump_page("elsewhere", losing()))
    for come_back in [page.go_back, page.reload]:
        come_back()
        expect(page.locator("#process option:checked")).to_contain_text("./app-2")
        expect(page.locator("#totals")).to_contain_text("24 B")
        expect(page.locator("#search")).to_have_value("app+0x1001")
        expect(page.locator("#records .size")).to_have_text(["8 B"])
        expect(page.locator("#kinds [aria-pressed=true]")).to_have_text("definitely lost 1")
        expect(page.locator("#inverted")).to_be_checked()
        expect(page.locator("#flame button").nth(1)).to_have_text("malloc")
    # A later run replaces the file, and has fewer processes.
    dump_page("several", losing(7, pid=4))
    page.reload()
    expect(page.locator("#totals")).to_contain_text("7 B")
