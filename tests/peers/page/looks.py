"""What a reader can see: on a narrow screen, and in both colour schemes."""

import re

from pages import MIB, build_faults, dump_page, run_page, sample
from playwright.sync_api import Page, expect

# Whether no part of an element's text is cut off, by the element or by any that holds it.
IS_WHOLE = """element => {
  const range = document.createRange();
  range.selectNodeContents(element);
  const text = range.getBoundingClientRect();
  for (let holder = element; holder; holder = holder.parentElement) {
    const box = holder.getBoundingClientRect();
    if (text.left < box.left - 1 || text.right > box.right + 1) return false;
  }
  return text.width > 0;
}"""

# For each element with text of its own: the text, its colour, the colour behind it and its opacity.
COLOURS = """() => [...document.querySelectorAll("body *")]
  .filter((element) => element.checkVisibility())
  .filter((element) => [...element.childNodes].some((node) => node.data?.trim()))
  .map((element) => {
    let behind = null, opacity = 1;
    for (let holder = element; holder; holder = holder.parentElement) {
      const style = getComputedStyle(holder);
      if (style.backgroundColor !== "rgba(0, 0, 0, 0)") behind ??= style.backgroundColor;
      opacity *= style.opacity;
    }
    return [element.textContent, getComputedStyle(element).color, behind, opacity];
  })"""


def luminance(colour: str) -> float:
    """As WCAG 2 defines it."""
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return float(sum(w * c for w, c in zip([0.2126, 0.7152, 0.0722], linear, strict=True)))


def check_rows_keep_their_size_and_line_at_any_width(page: Page) -> None:
    program = build_faults(f"a_{'very_' * 20}long_name.c")
    page.goto(run_page(program, str(191 * MIB)))
    expect(page.locator("#records .line")).to_have_text(re.compile(r"^:\d+$"))
    for width in [320, 400, 499, 761, 1200]:
        page.set_viewport_size({"width": width, "height": 800})
        for part in [
            "#records .size",
            "#records .line",
            "#findings .line",
            "#findings .headline",
            "#verdict",
        ]:
            assert page.locator(part).first.evaluate(IS_WHOLE), (width, part)
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def check_rows_show_that_they_open(page: Page) -> None:
    page.goto(dump_page("sample", sample()))
    row = page.locator("#records summary").first
    arrow = """row => {
      const style = getComputedStyle(row, "::before");
      return style.content !== "none" && parseFloat(style.width) > 0 && style.transform;
    }"""
    closed = row.evaluate(arrow)
    row.click()
    assert closed and row.evaluate(arrow) not in (closed, False)


def check_all_text_has_enough_contrast(page: Page) -> None:
    page.goto(dump_page("sample", sample()))
    page.check("#libraries")
    page.locator("#flame button").nth(2).click()
    for search in ["", "malloc"]:
        page.fill("#search", search)
        page.locator("#records summary").first.click()
        dimmed = "#flame.searching button:not(.found)" if search else "#flame .above"
        expect(page.locator(dimmed).first).to_be_visible()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            for text, colour, behind, opacity in page.evaluate(COLOURS):
                darker, lighter = sorted([luminance(colour), luminance(behind)])
                ratio = (lighter + 0.05) / (darker + 0.05)
                assert ratio >= 4.5 and opacity == 1, (scheme, text, ratio, opacity)
