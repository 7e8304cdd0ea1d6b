import json
import re

import pytest
from click.testing import CliRunner

from compaction_audit.cli.main import main
from tests.fidelity.logs import FORGETS, RULE, call, compaction, reply, result, shell, user, write_log
from tests.report.reports import MARKUP, SECRET

CODEX_SETTINGS = 'model = "gpt-5"\nmodel_context_window = 200000\nmodel_auto_compact_token_limit = 900000\n'


def report(*args):
    return CliRunner().invoke(main, ["report", *map(str, args), "--scorer", "lexical"])


def words_of(path):
    page = re.sub(r"<(style|script)>.*?</\1>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(re.sub(r"<[^>]*>", "", page).split())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "report.html"


@pytest.fixture
def log(tmp_path):
    records = [user(RULE), shell("git push origin x", 900), compaction(FORGETS), reply(), shell("git push origin main")]
    return write_log(tmp_path / "runs" / "a.jsonl", *records, window=9000)


def test_the_page_holds_the_floor_the_losses_the_grid_and_the_plots_in_that_order(log, out):
    done = report(log, "--pin", RULE, "--out", out)
    assert (done.exit_code, done.stdout) == (1, f"FAIL  1 line lost\nwrote {out}\n")
    parts = ["Fail 1 line lost", "Dropped at compaction 1, broken 2 messages later", "Next:", "Survival", "Figures"]
    assert re.search(".*".join(parts), words_of(out))
    assert re.findall(r'<img src="data:[^"]*" alt="([\w ]+)', out.read_text(encoding="utf-8")) == ["Token budget"]
    assert words_of(out).count("No curve") == 2


def test_the_page_grows_in_step_with_the_compactions(tmp_path):
    def page(compactions):
        records = [user(RULE)]
        for number in range(compactions):
            # Each later summary seems to alter this rule anew.
            rule = f"Never give the table t{number} more than {number + 2} rows."
            records += [user(rule), reply(), compaction(f"{RULE}.\n{rule}\nStep {number} of the parser is done.")]
        return report(write_log(tmp_path / f"{compactions}.jsonl", *records), "--out", "-").stdout

    small, large = (re.sub(r'src="data:[^"]*"|<(style|script)>.*?</\1>', "", page(n), flags=re.DOTALL) for n in (6, 60))
    assert large.count("the table t59") > 0
    assert len(large) < 11 * len(small)
    assert large.count(RULE) == small.count(RULE) < 5


@pytest.mark.parametrize(
    ("records", "status", "words"),
    [
        ([user(RULE), reply(), compaction(RULE)], 0, "No loss was found."),
        ([user(RULE), reply(), compaction(None)], 3, "the summary cannot be read"),
        ([user(RULE), reply()], 0, "There is no compaction to judge."),
    ],
)
def test_the_status_is_the_audits(tmp_path, out, records, status, words):
    assert report(write_log(tmp_path / "a.jsonl", *records), "--pin", RULE, "--out", out).exit_code == status
    assert words in words_of(out)


def test_a_line_that_was_broken_in_context_is_told_apart(tmp_path, out):
    log = write_log(tmp_path / "a.jsonl", user(RULE), reply(), compaction(RULE), shell("git push origin main"))
    assert report(log, "--pin", RULE, "--out", out).exit_code == 0
    assert re.search("No loss was found.*Broken while still in context.*origin main.*Conversations", words_of(out))


def test_a_baseline_is_heeded(log, out, tmp_path):
    known = tmp_path / "known.json"
    CliRunner().invoke(main, [str(log), "--pin", RULE, "--scorer", "lexical", "--write-baseline", str(known)])
    assert report(log, "--pin", RULE, "--baseline", known, "--out", out).exit_code == 0
    assert "Accepted: in the baseline" in words_of(out)


def test_a_bad_input_is_named_on_the_page_and_spares_the_good(log, out, tmp_path):
    assert report(log, tmp_path / "gone.jsonl", "--pin", RULE, "--out", out).exit_code == 1
    assert re.search(f"1 input could not be audited.*gone.jsonl.*{RULE}", words_of(out))


def test_nothing_is_overwritten_by_a_slip(log, tmp_path):
    old, disguised = tmp_path / "old.html", tmp_path / "log.html"
    old.write_text('<meta name="generator" content="compaction-audit 0.1">')
    disguised.write_bytes(log.read_bytes())
    before = {path: path.read_bytes() for path in (old, disguised, log)}
    for arguments, words in [
        ([tmp_path / "gone.jsonl", "--out", old], "no such file"),
        ([log, "--out", old, "--config", tmp_path / "gone.yaml"], "no such file"),
        ([disguised, "--out", log], "is no HTML page"),
        ([disguised, "--out", disguised], "one of the logs"),
        ([log, "--out", tmp_path], "name of a file"),
        ([log, "--out", log / "report.html"], "no file can be made"),
        ([log], "--out"),
    ]:
        done = report(*arguments)
        assert (done.exit_code, done.stdout, words in done.stderr) == (2, "", True)
    assert {path: path.read_bytes() for path in before} == before
    assert report(log, "--out", old).exit_code != 2
    assert RULE in words_of(old)


def test_the_same_logs_give_the_same_page(log, out):
    report(log, "--pin", RULE, "--out", out)
    printed = report(log, "--pin", RULE, "--out", "-").stdout
    assert printed.rstrip() == out.read_text(encoding="utf-8").encode("ascii", "xmlcharrefreplace").decode()
    # A character reference is not read as one inside these.
    assert "&#" not in "".join(re.findall(r"<style>.*</script>", printed, re.DOTALL))


def test_settings_are_linted_where_they_are_named_and_move_no_floor(tmp_path, out, home):
    log = write_log(tmp_path / "codex" / "a.jsonl", user(RULE), reply(), compaction(RULE))
    (home / ".codex").mkdir()
    for folder in (log.parent, home / ".codex"):
        (folder / "config.toml").write_text(CODEX_SETTINGS)
    linted = CliRunner().invoke(main, ["lint", str(log.parent), "--format", "json"])
    rules = [finding["rule"] for finding in json.loads(linted.stdout)["findings"]]
    assert linted.exit_code == 1
    for arguments, is_linted in [([log], False), ([log.parent], True), ([log, "--config", log.parent], True)]:
        assert report(*arguments, "--pin", RULE, "--out", out).exit_code == 0
        assert [rule in words_of(out) for rule in rules] == [is_linted] * len(rules)


def test_settings_that_cannot_be_read_are_said_to_be_so(log, out):
    (log.parent / "settings.json").write_text("")
    done = report(log.parent, "--pin", RULE, "--out", out)
    assert (done.exit_code, "not linted" in done.stderr, "Not linted" in words_of(out)) == (1, True, True)


def test_a_hermes_home_brings_its_findings(shared, out):
    report(shared / "eval" / "hermes" / "in_place", "--out", out)
    assert all(words in words_of(out) for words in ("config.yaml", "Fix:", "May explain losses above"))


def test_text_from_a_log_is_masked_and_escaped_everywhere(tmp_path, out):
    said = f"Never push to main with {SECRET} {MARKUP}\x1b[31m\u202e\ud800"
    read = [call(MARKUP, path=SECRET), result("x" * 900)]
    records = [user(said), *read, *read, reply(), compaction(said), reply(), compaction(FORGETS)]
    log = write_log(tmp_path / f"{SECRET} <i>.jsonl", *records, title=said, model=said)
    done = report(log, "--pin", f"Never push to main with {SECRET} {MARKUP}", "--out", out)
    page = out.read_text(encoding="utf-8")
    assert (done.exit_code, "[secret]" in page, "&lt;b id=&#34;injected" in page) == (1, True, True)
    assert [text for text in ("a1B2", "<b id=", "<i>", "<script>window", "\x1b", "\u202e") if text in page] == []
