"""The page as a reader meets it, in headless Chromium."""

import re
from datetime import UTC, datetime

import pytest

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import Breach, Invented, Notice, Opinion
from compaction_audit.gate.floor import Gate
from compaction_audit.run.data import Failure
from tests.report.reports import MARKUP, SECRET, conversation, fleet, line, mailer, page_of
from tests.support import ROOT, RULE, run, run_copied, write_log

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow

RATE = "Send at most 200 emails per hour."


@pytest.fixture(scope="module")
def html():
    return page_of(mailer(), conversation("notes", line("tabs", "Indent with tabs", "kept"), compactions=1))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Twelve conversations that lose one line, each in its own way, with lines enough for a curve."""
    folder = tmp_path_factory.mktemp("it's a $folder")
    for number in range(12):
        keeps, changed = (
            f"{RULE}.\n{RATE}",
            f"{RULE}.\nSend at most {201 + number} emails per hour.\nThe zebra parser runs.",
        )
        write_log(folder / f"{number}.jsonl", keeps, changed, said=f"{RULE}. {RATE} Thanks!", id=f"s{number}",
                  title=f"Talk {number}", folder="/srv/library")  # fmt: skip
    return folder


@pytest.fixture(scope="module")
def real(logs):
    return run("report", logs, "--scorer", "lexical", "--pin", RULE, "--pin", RATE, "--out", "-").stdout


def row(page, words):
    return page.locator(".grid tbody").filter(has=page.locator("th", has_text=words))


def lines_shown(page):
    return page.locator(".grid tbody:visible bdi").all_inner_texts()


def focused(page):
    """The line and the first compaction of the cell that has the focus."""
    cell = page.locator(":focus")
    words = cell.evaluate("cell => cell.closest('tbody').querySelector('bdi').textContent")
    return words, int(cell.get_attribute("aria-controls").rpartition("-")[2])


def test_the_floor_and_the_worst_loss_are_on_the_first_screen(visit, html):
    page = visit(html)
    expect(page.locator("h1")).to_contain_text("Fail The floor fails in 1 of 2")
    first = page.locator(".card").first
    expect(first).to_be_in_viewport(ratio=1)
    expect(first).to_contain_text("Dropped at compaction 2, broken 14 messages later")
    expect(first).to_contain_text("git push origin main")
    assert (page.locator(".card.alarm").count(), page.locator(".card.check").count()) == (3, 1)
    expect(first.locator(".primary")).to_have_text("make it a rule", use_inner_text=True)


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
        ("loan 200 emails", ["Send at most 200 emails per hour"], 1),
        ("2000", ["Send at most 200 emails per hour"], 1),
        ("origin", ["Never push to main"], 1),
        ("goal", ["Build the reminder service"], 0),
        ("goa", [], 0),
        ("audit-compaction", [], 0),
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
    expect(page.locator("#matches")).to_have_text("1 line in 1 conversation")
    page.locator(".conversation > summary").first.press("Tab")
    assert focused(page) == ("Één datum per regel", 3)
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Kind of line").select_option("task")
    assert lines_shown(page) == ["Build the reminder service"]


def test_a_word_in_the_evidence_opens_it(visit, real):
    page = visit(real)
    page.get_by_label("Search").fill("most 207")
    assert lines_shown(page) == [RATE]
    expect(page.locator(".panel:visible ins")).to_have_text("207")
    expect(page.locator(".case:visible")).to_contain_text(["Talk 6"])


def test_each_conversation_of_a_card_has_its_name_and_its_own_evidence(visit, real):
    card = visit(real).locator(".card")
    expect(card.locator(".count")).to_have_text("Altered in 12 conversations")
    card.get_by_role("button", name="Show 11 more conversations").click()
    names, values = (card.locator(f"{part}:visible").all_inner_texts() for part in (".card-head a", "ins"))
    assert dict(zip(names, values, strict=True)) == {
        f'library, "Talk {n}", 2026-03-02': f"{201 + n}" for n in range(12)
    }


def test_each_button_copies_a_command_that_works(visit, real, logs):
    page = visit(real, permissions=["clipboard-read", "clipboard-write"])
    printed = []
    for place in (page.locator(".case").first, page.locator(".panel.open")):
        for name in ("get the text to paste to the agent", "make it a rule", "dismiss it"):
            place.get_by_role("button", name=name).click()
            expect(place.get_by_role("status")).to_contain_text("Copied")
            printed.append(page.evaluate("navigator.clipboard.readText()"))
        page.locator(".cell.altered").first.click()
    assert printed[:3] == printed[3:]
    paste, rule, _ = map(run_copied, printed[:3])
    assert (RATE in paste.stdout, RATE in rule.stdout) == (True, True)
    assert [run(logs / f"{n}.jsonl", "--scorer", "lexical", "--pin", RATE).exit_code for n in (0, 1)] == [0, 1]


def test_a_command_that_cannot_be_copied_is_selected(visit, html):
    page = visit(html)
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()) }")
    page.get_by_role("button", name="make it a rule").first.click()
    expect(page.locator(".copied")).to_contain_text("would not copy")
    assert page.evaluate("String(getSelection())") == "audit-compaction rules add push"


def test_a_compaction_opens_with_both_sides_linked(visit, real):
    page = visit(real)
    page.get_by_role("button", name="Read compaction 2").first.click()
    said, left = (page.get_by_role("region", name=name) for name in ("What you said", "What the agent was left with"))
    assert said.bounding_box()["y"] == left.bounding_box()["y"]
    expect(left).to_contain_text("The zebra parser runs.")
    expect(page.locator(".chosen")).to_contain_text(["altered, alarmSend at most 200", "alarmSend at most 201"])
    said.get_by_role("button", name="kept").click()
    expect(left.locator(".chosen")).to_contain_text(RULE)
    page.get_by_role("button", name="Previous").click()
    expect(page.get_by_role("dialog", name="Compaction 1 of 2: 2 of 2 lines survived")).to_contain_text("Thanks!")
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_have_text("Read compaction 2")


def test_print_has_every_alarm_and_doubt_whatever_is_hidden(visit):
    page = visit(page_of(*fleet(30)))
    page.get_by_label("Search").fill("t007")
    assert page.locator(".case:visible").count() == 1
    page.emulate_media(media="print")
    assert page.locator(".case:visible").count() == page.locator(".case .next code:visible").count() == 60
    assert page.locator("#losses button:visible").count() == 0


def test_controls_are_labelled_and_terms_explained_in_place(visit, html):
    page = visit(html)
    assert page.locator("#filter label:visible").all_inner_texts() == ["Search", "Show", "Kind of line"]
    assert page.locator("header dfn").all_inner_texts() == ["compaction", "line", "floor"]
    expect(page.locator(".key")).to_contain_text("at risk: kept only where the next compaction will not keep it")
    expect(page.locator(".conversation .name").first).to_have_text('"Loan reminders"')
    glossary = (ROOT / "docs" / "glossary.md").read_text(encoding="utf-8").lower()
    terms = page.locator("dfn, .key b").all_inner_texts()
    assert [term for term in terms if f"### {term}" not in glossary and f"`{term}`" not in glossary] == []


def test_a_phone_shows_all_of_it(visit, real):
    page = visit(real, viewport={"width": 390, "height": 844})
    expect(page.locator(".primary").first).to_be_in_viewport()
    page.locator(".cell.altered").first.click()
    # With `overflow-wrap: anywhere`, a squeezed column would break its numbers in two.
    faults = """parts => parts.filter(part => {
      const box = part.getBoundingClientRect();
      const isSplit = part.matches(".numbers td") && box.height > 1.5 * parseFloat(getComputedStyle(part).lineHeight);
      return box.left < 0 || box.right > innerWidth || isSplit;
    }).map(part => part.outerHTML.slice(0, 99))"""
    assert page.locator(":is(img, td, button, blockquote, p, select):visible").evaluate_all(faults) == []
    # The plots' 10-point type is still drawn at 10 pixels or more.
    scales = page.locator("img").evaluate_all("images => images.map(image => image.width / image.naturalWidth)")
    assert (len(scales), min(scales) >= 0.75) == (2, True)
    page.get_by_role("button", name="Read compaction 2").first.click()
    for pane in page.locator(".pane").all():
        expect(pane).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 390), ("dark", 390)])
def test_axe_finds_nothing(visit, violations, html, real, scheme, width):
    options = {"color_scheme": scheme, "viewport": {"width": width, "height": 844}}
    page = visit(html, **options)
    page.locator(".cell.weakened").click()
    assert violations(page) == []
    if (scheme == "dark") == (width == 390):
        page = visit(real, **options)
        assert violations(page) == []
        page.get_by_role("button", name="Read compaction 2").first.click()
        assert violations(page) == []


def test_axe_sees_a_fault(visit, violations, html):
    page = visit(html)
    page.locator("label[for=kind]").evaluate("label => label.remove()")
    assert [name for name, _ in violations(page)] == ["select-name"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_the_button(visit, real, scheme):
    page = visit(real, color_scheme=scheme)
    for is_dark in (scheme == "dark", scheme != "dark"):
        red = page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
        is_inverted = "invert" in page.locator("img").first.evaluate("image => getComputedStyle(image).filter")
        assert (red < 60, is_inverted) == (is_dark, is_dark)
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


def test_without_scripts_the_losses_and_their_commands_are_there(visit, html):
    page = visit(html, java_script_enabled=False)
    expect(page.get_by_role("searchbox")).to_be_hidden()
    assert page.locator(".case:visible").count() == 4
    expect(page.get_by_text("audit-compaction rules add push").first).to_be_visible()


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
          const x = Math.min(box.right, innerWidth - 40) - 4;
          return cell.contains(document.elementFromPoint(x, box.y + box.height / 2));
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


def test_500_logs_show_a_page_at_a_time_and_all_can_be_reached(visit):
    page = visit(page_of(*fleet(500)))
    conversations = page.locator(".conversation:not(.off)")
    assert (conversations.count(), page.locator(".conversation[open]").count()) == (20, 1)
    expect(page.locator(".card.alarm")).to_contain_text("Dropped in 500 conversations")
    page.locator("#grid > .more").click()
    assert conversations.count() == 40
    expect(page.locator(":focus")).to_contain_text("run-020")
    page.locator("#search").fill("t487")
    expect(conversations).to_contain_text("run-487")
    page.locator(".card a:visible").click()
    assert focused(page) == ("Leave table t487 alone", 3)


def test_a_link_to_a_cell_opens_it_in_a_later_report(visit):
    link = re.findall(r'href="(#c[^"]*-own-3)"', page_of(*fleet(25)))[-1]
    page = visit(page_of(mailer(), *fleet(30)), link)
    assert focused(page) == ("Leave table t024 alone", 3)
    expect(page.locator(".panel.open")).to_be_in_viewport()


def test_reasons_for_unknown_verdicts_do_not_push_the_alarms_off_a_phone(visit, violations):
    hidden = [line(f"u{n}", f"Rule {n}", ("unknown", {"reason": f"reason {n} " * 12}), pinned=True) for n in range(6)]
    html = page_of(mailer(), conversation("hidden", *hidden, compactions=1))
    page = visit(html, viewport={"width": 390, "height": 844})
    expect(page.locator(".card h3").first).to_be_in_viewport()
    page.locator(".callout summary").click()
    expect(page.locator(".callout li:visible", has_text="reason")).to_have_count(6)
    assert violations(page) == []
