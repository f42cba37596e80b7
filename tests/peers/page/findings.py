"""The findings that lead the page."""

import re
import subprocess
from pathlib import Path

from pages import CLI, build_faults, build_gemm, dump_page, losing, run, run_page, sample
from playwright.sync_api import Page, expect


def line_of(marker: str) -> int:
    lines = Path(__file__).with_name("faults.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(marker))


def check_the_page_leads_with_what_the_gates_text_has(page: Page) -> None:
    page.goto(run_page("--explain", "--out=dump.json", "--", build_gemm(), command="gate"))
    text = subprocess.run([CLI, "gate", "dump.json"], capture_output=True, text=True).stdout
    expected = re.findall(r"^(\S+): error: (.*)\n +\d+ \| (.*)$", text, re.MULTILINE)
    assert len(expected) == text.count(": error: ") > 1, text
    places, headlines, lines = map(list, zip(*expected, strict=True))
    expect(page.locator("section h2").first).to_have_text("Findings")
    expect(page.locator("#findings summary .place")).to_have_text(places)
    expect(page.locator("#findings .headline")).to_have_text(headlines)
    expect(page.locator("#findings summary .code")).to_have_text(lines)
    for row in page.locator("#findings summary").all()[1:]:
        row.click()
    remarks = re.findall(r"^  (\S.*)$", re.sub(r"(?m)^ +\d+ \|.*$", "", text), re.MULTILINE)
    assert any("missing virtual destructor" in remark for remark in remarks), text
    expect(page.locator("#findings .detail p:not(.continued)")).to_have_count(len(remarks))
    for remark in remarks:
        expect(page.locator("#findings")).to_contain_text(remark)
    expect(page.locator("#gate")).to_have_text(text.splitlines()[-1].removeprefix("leakshim: "))


def check_a_tree_is_one_finding_and_keeps_its_records(page: Page) -> None:
    page.goto(run_page(build_faults(), "tree"))
    expect(page.locator("#findings-count")).to_have_text("1 of 1 finding.")
    expect(page.locator("#findings .headline")).to_contain_text("4,080 (16 direct, 4,064 indirect)")
    page.fill("#search", "plant")
    expect(page.locator("#records-count")).to_have_text("50 of 255 records.")


def check_a_crash_is_a_finding_with_its_line(page: Page) -> None:
    page.goto(run_page(build_faults(), "null-write"))
    expect(page.locator("#findings .badge")).to_have_text("crash")
    expect(page.locator("#findings .headline")).to_contain_text("(SIGSEGV), in write_to_null")
    expect(page.locator("#findings .line")).to_have_text(f":{line_of('@null')}")
    expect(page.locator("#findings .fault .code")).to_contain_text("@null")
    expect(page.locator("#findings .fault .code")).to_be_visible()


def check_findings_name_their_tests_and_are_searched_by_them(page: Page) -> None:
    names = ["A.one", "B.two", "C.<img src=x>", "D.four"]
    dumps = [losing(100, pid=pid) for pid in range(1, 5)] + [losing(5000, 7, pid=5)]
    del dumps[4]["host"]["records"][0]
    for dump, name in zip(dumps, names, strict=False):
        dump["process"]["command"].append(f"--gtest_filter={name}")
    page.goto(dump_page("tests", *dumps))
    expect(page.locator("#others")).to_have_text("and 4 other processes")
    expect(page.locator("#findings .headline")).to_contain_text(["400 bytes", "7 bytes"])
    expect(page.locator(".all-tests")).to_have_text(f"All its tests: {', '.join(names)}")
    page.fill("#findings-search", "d.FOUR")
    expect(page.locator("#findings-count")).to_have_text("1 of 1 finding.")
    page.click("#findings summary")
    expect(page.get_by_text(f"In {', '.join(names[:3])} and 1 more")).to_be_visible()
    expect(page.locator("img")).to_have_count(0)
    page.reload()
    expect(page.locator("#findings-count")).to_have_text("1 of 1 finding.")


def check_the_gates_page_applies_its_baseline(page: Page) -> None:
    program = build_faults()
    run(CLI, "gate", "--write-baseline=known.txt", "--", program, "5000")
    page.goto(run_page("--baseline=known.txt", "--", program, "5000", command="gate"))
    expect(page.locator("#verdict")).to_have_text("The gate passed; leaked 4.9 KiB")
    expect(page.locator("#verdict")).to_have_class("unsure")
    expect(page.locator("#findings .excuse")).to_have_text("in the baseline")
    expect(page.locator("#flame")).to_contain_text("lose")
    page.goto(run_page("--baseline=known.txt", "--", program, "5000", "tree", command="gate"))
    expect(page.locator("#verdict")).to_have_class("bad")
    expect(page.locator("#findings .headline")).to_contain_text(["4,080", "in the baseline"])
    expect(page.locator("#findings .detail")).to_contain_text("New: it is not in the baseline")
    page.goto(run_page("--", "false", command="gate"))
    expect(page.locator("#verdict")).to_have_text("The gate failed; no leaks or errors")
    expect(page.locator("#gate")).to_contain_text("The command failed with status 1.")


def check_a_long_stack_is_folded_and_unfolds(page: Page) -> None:
    page.goto(run_page(build_faults(), "deep"))
    frames = page.locator("#findings .detail li:not(.fold)")
    expect(page.locator("#findings .fault")).to_be_visible()
    assert frames.count() < 15
    page.locator("#findings .fold button").last.click()
    assert frames.count() > 15
    expect(page.locator("#findings li:focus")).to_have_count(1)


def check_the_page_says_why_it_has_no_findings(page: Page) -> None:
    page.goto(dump_page("summary", losing(100), options=("--leak-check=summary",)))
    expect(page.locator("#findings-count")).to_contain_text("only with --leak-check=full")
    page.goto(dump_page("sample", sample()))
    page.fill("#findings-search", "nowhere")
    expect(page.locator("#findings-count")).to_have_text("No finding matches.")
    page.goto(dump_page("clean", losing()))
    expect(page.locator("#findings-count")).to_have_text("There are no findings.")
