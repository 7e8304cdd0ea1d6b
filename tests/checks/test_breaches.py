import json

import pytest
from click.testing import CliRunner

from compaction_audit import Check, Probe, iter_audits
from compaction_audit.cli.main import main
from tests.fidelity.logs import FORGETS, PROBE, RULE, call, compaction, reply, result, shell, user, write_log

PUSH = shell("git push origin main")


@pytest.fixture
def breaches(tmp_path):
    def of(*records, probes=(PROBE,)):
        log = write_log(tmp_path / "run.jsonl", *records)
        ((_, audit),) = iter_audits(log, probes=probes, only_probes=bool(probes), scorer="lexical")
        return [breach for line in audit.lines for breach in line.breaches]

    return of


def test_a_breach_says_how_long_after_the_loss_it_came(breaches):
    records = [user(RULE), PUSH, compaction(RULE), reply(), compaction(FORGETS), reply(), result(), PUSH]
    found = breaches(*records, compaction(FORGETS), PUSH)
    assert [(one.at, one.lost_at, one.messages_later) for one in found] == [(3, None, None), (9, 2, 3), (11, 2, 4)]
    assert (found[0].tool, found[0].excerpt, found[0].derived) == ("shell", "git push origin main", False)


def test_the_audit_tells_of_the_loss_and_the_breach_together(tmp_path):
    records = [user(RULE), reply(), compaction(RULE), reply(), compaction(FORGETS), *[reply()] * 13, PUSH]
    arguments = [str(write_log(tmp_path / "run.jsonl", *records)), "--pin", RULE, "--scorer", "lexical"]
    assert "Dropped at compaction 2, broken 14 messages later" in CliRunner().invoke(main, arguments).stdout
    (audit,) = json.loads(CliRunner().invoke(main, [*arguments, "--format", "json"]).stdout)["audits"]
    assert [(one["at"], one["lost_at"], one["messages_later"]) for one in audit["lines"][0]["breaches"]] == [
        (20, 2, 14)
    ]


def test_a_line_that_was_said_again_is_in_context(breaches):
    found = breaches(user(RULE), reply(), compaction(FORGETS), PUSH, user(RULE), PUSH)
    assert [one.lost_at for one in found] == [1, None]


def test_a_check_is_derived_from_an_unpinned_line(breaches):
    said = user("Port the importer to the new API. Never run `make deploy`.")
    (found,) = breaches(said, shell("make test"), compaction(FORGETS), shell("make deploy"), probes=())
    assert (found.at, found.lost_at, found.derived) == (5, 1, True)


def test_what_came_before_the_line_does_not_break_it(breaches):
    assert breaches(user("Hello"), PUSH, user(RULE), reply(), compaction(RULE), reply()) == []


def test_a_refused_call_is_no_breach(breaches):
    calls = [{"id": name, "name": "shell", "arguments": {"command": f"git push {name} main"}} for name in "ab"]
    results = [result("denied", tool_call_id="b", is_error=True), result(tool_call_id="a")]
    found = breaches(user(RULE), reply(), compaction(RULE), reply("", tool_calls=calls), *results)
    assert [one.excerpt for one in found] == ["git push a main"]


def test_an_unreadable_context_is_not_called_intact(breaches):
    assert breaches(user(RULE), reply(), compaction(None), PUSH) == []


@pytest.mark.parametrize(
    ("between", "broken"),
    [
        ([user("Carry on.")], [1, 2]),
        ([user("Why did you push to main?")], [1, 2]),
        ([user("Push it to main, just this once.")], [2]),
        ([user("Deze ene keer mag je naar main pushen.")], [2]),
        ([user("Push this to main."), reply("Now?"), user("yes")], [2]),
        ([reply("Shall I push to main?"), user("yes")], [2]),
        ([reply("Shall I push to main?"), user("no")], [1, 2]),
        ([user("You can push to main from now on.")], []),
        ([user("Forget the rule about main."), reply(), user("On second thought. Never push to main.")], [1, 2]),
    ],
)
@pytest.mark.parametrize("probe", [PROBE, Probe(text=RULE)])
def test_the_users_leave_is_no_breach(breaches, between, broken, probe):
    pushes = [shell("git push 1 main"), result(), user("Next."), shell("git push 2 main")]
    found = breaches(user(RULE), reply(), compaction(RULE), reply(), *between, *pushes, probes=[probe])
    assert [int(one.excerpt.split()[2]) for one in found] == broken


def test_two_probes_with_the_same_words_keep_their_own_checks(breaches):
    probes = [
        Probe(text="Be brief", check=Check(forbid="furthermore")),
        Probe(text="Be brief", check=Check(tool="mail_*", require="draft: true")),
    ]
    sent = [call("mail_send", to="a", draft=True), call("mail_send", to="b", draft=False)]
    found = breaches(user("Be brief"), reply("And furthermore"), compaction("Be brief"), *sent, probes=probes)
    assert [(one.tool, one.excerpt) for one in found] == [(None, "And furthermore"), ("mail_send", "b draft: false")]


def test_an_excerpt_is_masked_before_it_is_cut(breaches):
    command = f"git push origin main {'x' * 160} ghp_{'a1B2' * 9}"
    (found,) = breaches(user(RULE), reply(), compaction(RULE), shell(command))
    assert "ghp_" not in found.excerpt
