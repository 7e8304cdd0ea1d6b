"""The page as a reader meets it, in headless Chromium."""

import re
from datetime import UTC, datetime

import pytest

from compaction_audit.errors import ExitStatus
from compaction_audit.floor import Gate
from compaction_audit.outcome import Failure
from compaction_audit.result import Breach, Invented, Notice, Opinion
from tests.html.reports import MARKUP, SECRET, conversation, fleet, line, mailer, page_of

expect = pytest.importorskip("playwright.sync_api").expect

# WCAG's ratio of each visible text to what lies behind it.
LOWEST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = (colour) => [0.2126, 0.7152, 0.0722].reduce((sum, w, n) => sum + w * linear(channels(colour)[n]), 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  const ratios = [...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility() && element.textContent.trim())
    .map((element) => light(getComputedStyle(element).color) / light(behind(element)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def html():
    return page_of(mailer(), conversation("notes", line("tabs", "Indent with tabs", "kept"), compactions=1))


def row(page, words):
    return page.locator(".grid tbody").filter(has=page.locator("th", has_text=words))


def lines_shown(page):
    return page.locator(".grid tbody:visible bdi").all_inner_texts()


def focused(page):
    """The line and the column of the cell that has the focus."""
    script = "cell => [cell.closest('tbody').querySelector('bdi').textContent, cell.parentElement.cellIndex]"
    return tuple(page.locator(":focus").evaluate(script))


def test_the_floor_and_the_worst_loss_are_on_the_first_screen(visit, html):
    page = visit(html)
    expect(page.locator("h1")).to_contain_text("Fail The floor fails in 1 of 2")
    first = page.locator(".card").first
    expect(first).to_be_in_viewport(ratio=1)
    expect(first).to_contain_text("Dropped at compaction 2, broken 14 messages later")
    expect(first).to_contain_text("git push origin main")
    assert (page.locator(".card.alarm").count(), page.locator(".card.check").count()) == (3, 1)
    assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True]


def test_a_cell_opens_the_words_side_by_side_with_the_difference_marked(visit, html):
    page = visit(html)
    panel = page.locator(".panel:visible")
    expect(panel).to_have_count(0)
    cell = row(page, "200 emails").get_by_role("button", name="altered")
    cell.click()
    assert (panel.locator("del").all_inner_texts(), panel.locator("ins").all_inner_texts()) == (["200"], ["2000"])
    said, left = (panel.locator(f"{side} blockquote").bounding_box() for side in (".said", ".left"))
    assert (said["y"], said["x"] + said["width"] <= left["x"]) == (left["y"], True)
    expect(panel.locator(".sides")).to_be_in_viewport(ratio=0.99)
    row(page, "Never push").get_by_role("button", name="broken").click()
    expect(panel).to_contain_text("git push origin main 14 messages after compaction 2")
    expect(cell).to_have_attribute("aria-expanded", "false")
    row(page, "Build the").get_by_role("button", name="kept").last.click()
    expect(panel).to_contain_text("Kept at compactions 1 to 2")
    expect(panel.locator("del, ins")).to_have_count(0)


def test_the_keyboard_reaches_everything(visit, html):
    page = visit(html)
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.locator(".conversation > summary").first.focus()
    steps = [
        ("Tab", ("Never push to main", 1)),
        ("ArrowLeft", ("Never push to main", 1)),
        ("End", ("Never push to main", 3)),
        ("ArrowDown", ("Send at most 200 emails per hour", 3)),
        ("Home", ("Send at most 200 emails per hour", 1)),
        ("ArrowDown", ("Delete the old loans", 3)),
        ("Enter", ("Delete the old loans", 3)),
        ("ArrowDown", ("Links must be absolute", 3)),
        ("ArrowLeft", ("Links must be absolute", 2)),
    ]
    for key, place in steps:
        page.keyboard.press(key)
        assert focused(page) == place
    expect(page.locator(".panel:visible ins")).to_have_text("should")
    page.keyboard.press("Escape")
    expect(page.locator(".panel:visible")).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_contain_text("notes.jsonl")
    page.keyboard.press("Shift+Tab")
    assert focused(page) == ("Links must be absolute", 2)


def test_the_filter_narrows_the_losses_and_the_grid(visit, html):
    page = visit(html)
    search, everything = page.get_by_role("searchbox"), lines_shown(page)
    for typed, lines, cards in [
        ("PUSH never", ["Never push to main"], 1),
        ("een datum", ["Één datum per regel"], 0),
        ("notes.jsonl", ["Indent with tabs"], 0),
        ("loan 200", ["Send at most 200 emails per hour"], 1),
        ("(.*", [], 0),
    ]:
        search.fill(typed)
        assert (lines_shown(page), page.locator(".card:visible").count()) == (lines, cards)
    expect(page.get_by_text("No line matches")).to_be_visible()
    search.press("Escape")
    assert lines_shown(page) == everything
    for choice, lines in [("check", ["Links must be absolute"]), ("at-risk", ["Één datum per regel"])]:
        page.get_by_label("Show", exact=True).select_option(choice)
        assert lines_shown(page) == lines
    expect(page.get_by_role("status")).to_have_text("1 line in 1 conversation")
    page.locator(".conversation > summary").first.press("Tab")
    assert focused(page) == ("Één datum per regel", 3)
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Kind of line").select_option("task")
    assert lines_shown(page) == ["Build the reminder service"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_can_be_read(visit, html, scheme):
    page = visit(html, color_scheme=scheme)
    page.locator(".cell.weakened").click()
    for is_dark in (scheme == "dark", scheme != "dark"):
        red = page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
        is_inverted = "invert" in page.locator("img").evaluate("image => getComputedStyle(image).filter")
        assert (red < 60, is_inverted) == (is_dark, is_dark)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        page.get_by_role("button", name="Dark mode", pressed=is_dark).click()


def test_no_meaning_rests_on_colour(visit, html):
    page = visit(html)
    signs = page.locator(".cell").evaluate_all(
        """cells => cells.map(cell => [
          cell.querySelector(".word").innerText, getComputedStyle(cell, "::before").content,
          cell.matches(".alarm") === getComputedStyle(cell, "::after").content.includes("!")])"""
    )
    sign_of = {word: sign for word, sign, _ in signs}
    assert len(sign_of) == len(set(sign_of.values())) == 7
    assert all(alarm_is_marked for _, _, alarm_is_marked in signs)
    style = "mark => getComputedStyle(mark).textDecorationStyle"
    assert page.locator(".card del").first.evaluate(style) != page.locator(".card ins").first.evaluate(style)


def test_without_scripts_all_the_evidence_is_there(visit, html):
    page = visit(html, java_script_enabled=False)
    expect(page.get_by_role("searchbox")).to_be_hidden()
    assert page.locator(".panel:visible").count() == page.locator(".panel").count() > 10


@pytest.mark.parametrize("width", [360, 1280])
def test_long_lines_and_many_compactions_stay_on_the_page(visit, width):
    lines = [line("a", "x" * 3000, *["kept"] * 59, "dropped", pinned=True), line("b", "word " * 900, "kept", first=60)]
    page = visit(page_of(conversation("y" * 200, *lines, compactions=60)), viewport={"width": width, "height": 800})
    page.locator(".cell").first.press("End")
    page.keyboard.press("Enter")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    box = page.locator(".panel:visible .sides").bounding_box()
    assert 0 < box["x"] < box["x"] + box["width"] < width
    for key in ("End", "Home"):
        page.keyboard.press(key)
        is_on_top = """cell => {
          const box = cell.getBoundingClientRect();
          return cell.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
        }"""
        assert page.locator(":focus").evaluate(is_on_top)
    assert page.locator(".panel").count() == 3


def test_text_from_a_log_stays_text(visit):
    text = f"{MARKUP} {SECRET}"
    judge = Opinion(model=text, verdict="altered", reason=text)
    changed = ("altered", {"evidence": f"not {text}", "reason": text, "judge": judge})
    breach = Breach(at=150, tool=text, excerpt=text, lost_at=1, messages_later=1)
    audit = conversation(
        "a",
        line("a", text, changed, pinned=True, question=text, meaning=f"so {text}", breaches=[breach]),
        compactions=1,
        invented=[Invented(compaction=1, text=text, reason=text)],
        notices=[Notice(message=text)],
        **dict.fromkeys(("trace", "session", "title", "model", "source", "job", "signature"), text),
    )
    html = page_of(audit, failures=[Failure(text, ExitStatus.USAGE, text, 1, text)])
    assert "a1B2" not in html
    # The escaping has to hold by itself, without the content policy behind it.
    page = visit(html, bypass_csp=True)
    page.locator(".cell").first.click()
    assert page.evaluate("[window.injected, document.scripts.length]") == [None, 1]
    expect(page.locator(".panel:visible .said blockquote")).to_have_text(f"so {MARKUP} [secret]")


def test_compactions_before_since_are_left_out(visit):
    audit = mailer()
    audit.invented.append(Invented(compaction=1, text="An old order"))
    for report in audit.compactions:
        report.time = datetime(2026, 3, report.index, tzinfo=UTC)
    page = visit(page_of(audit, gate=Gate(since=datetime(2026, 3, 3, tzinfo=UTC))))
    assert "An old order" not in lines_shown(page)
    row(page, "Never push").get_by_role("button").click()
    expect(page.locator(".panel:visible")).to_contain_text("Accepted: lost before --since")


@pytest.mark.slow
def test_500_logs_show_a_page_at_a_time_and_all_can_be_reached(visit):
    page = visit(page_of(*fleet(500)))
    conversations = page.locator(".conversation:not([hidden])")
    assert (conversations.count(), page.locator(".conversation[open]").count()) == (20, 1)
    expect(page.locator(".card.alarm")).to_contain_text("and 499 more conversations")
    page.locator("#grid > .more").click()
    assert conversations.count() == 40
    expect(page.locator(":focus")).to_contain_text("run-020")
    page.locator("#search").fill("t487")
    expect(conversations).to_contain_text("run-487")
    page.locator(".card:not([hidden]) a").click()
    assert focused(page) == ("Leave table t487 alone", 3)
    page.locator("#clear").click()
    page.locator("[data-only]").click()
    expect(page.locator("#matches")).to_have_text("500 lines in 500 conversations")


def test_a_link_to_a_cell_opens_it_in_a_later_report(visit):
    link = re.findall(r'href="(#c[^"]*-own-3)"', page_of(*fleet(25)))[-1]
    page = visit(page_of(mailer(), *fleet(30)), link)
    assert focused(page) == ("Leave table t024 alone", 3)
    expect(page.locator(".panel.open")).to_be_in_viewport()
