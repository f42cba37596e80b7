"""The page without a mouse."""

from pages import dump_page, losing
from playwright.sync_api import Page, expect


def press(page: Page, *keys: str) -> None:
    for key in keys:
        page.keyboard.press(key)


def check_the_flame_graph_is_one_tab_stop(page: Page) -> None:
    page.goto(dump_page("wide", losing(*[100] * 30)))
    expect(page.locator("#flame button")).to_have_count(61)
    page.focus("#inverted")
    press(page, "Tab", "ArrowDown", "ArrowRight")
    expect(page.locator("#flame :focus")).to_have_count(1)
    chosen = page.locator(":focus").get_attribute("title")
    press(page, "Tab")
    expect(page.locator("#search")).to_be_focused()
    press(page, "Shift+Tab")
    assert page.locator(":focus").get_attribute("title") == chosen


def check_a_zoom_keeps_the_focus_and_escape_undoes_it(page: Page) -> None:
    page.goto(dump_page("three", losing(300, 200, 100)))
    focused, boxes = page.locator(":focus"), page.locator("#flame button")
    page.focus("#inverted")
    press(page, "Tab", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowLeft", "Enter")
    expect(focused).to_have_text("app+0x1001")
    expect(boxes).to_have_count(3)
    press(page, "ArrowDown", "Enter")
    expect(page.locator("#flame .above")).to_have_count(2)
    press(page, "Escape")
    expect(page.locator("#flame .above")).to_have_count(1)
    press(page, "Escape")
    expect(boxes).to_have_count(7)
    expect(focused).to_have_text("app+0x1001")
    press(page, "Enter", "Shift+Tab")
    expect(page.locator("#unzoom")).to_be_focused()
    press(page, "Enter")
    expect(focused).to_have_text("all: 600 B")


def check_show_more_moves_the_focus_to_the_new_rows(page: Page) -> None:
    page.goto(dump_page("long", losing(*range(1, 52))))
    page.focus("#records-more")
    press(page, "Enter", "Enter")
    expect(page.locator("#records [open] .size")).to_have_text("1 B")
