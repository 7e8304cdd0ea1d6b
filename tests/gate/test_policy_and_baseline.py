import json
from pathlib import Path

import pytest

from compaction_audit.core.errors import InputError
from compaction_audit.core.result import Invented
from compaction_audit.gate.baseline import Baseline, load_baseline
from compaction_audit.gate.floor import Gate, apply_floor
from compaction_audit.gate.policy import Policy, Waiver, find_policy, load_policy
from tests.support import LOSES, LOSES_BOTH, OTHER_RULE, PINNED, RULE, alarms, audit_of, line, run, run_json, write_log


def test_a_policy_as_people_type_it(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.compaction_audit]\nKinds = "Constraint, decision"\npinned-only = "yes"\nmin_survival = "90%"\n'
        'baseline = "known.json"\n[[tool.compaction_audit.waive]]\nid = 1234\nreason = "done"\n'
    )
    assert load_policy(find_policy(tmp_path)) == Policy(
        kinds=("constraint", "decision"),
        pinned_only=True,
        min_survival=0.9,
        baseline=tmp_path / "known.json",
        waive=[Waiver(id="1234", reason="done")],
    )


def test_the_nearest_policy_in_the_repository_is_taken(tmp_path):
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    (inner / "pyproject.toml").write_text("[project]\ndependencies = [\n  'compaction-audit',\n]\nbroken")
    (tmp_path / "pyproject.toml").write_text("[tool.compaction-audit]\n")
    assert find_policy(inner) == tmp_path / "pyproject.toml"
    (tmp_path / "compaction-audit.toml").touch()
    assert find_policy(inner) == tmp_path / "compaction-audit.toml"
    (tmp_path / "a" / ".git").mkdir()
    assert find_policy(inner) is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("pinned-onyl = true", "did you mean `pinned-only`"),
        ("kinds = ['rule']", "`kinds` should be 'task'"),
        ("min-survival = 90", "from 0 to 1"),
        ("version = 2", "has version 2"),
        ("\npinned-only = yes", ":2: error: this is not valid TOML"),
        ("[[waive]]\nid = 'a'", "waiver 1: it gives no reason"),
        ("[[waive]]\nid = 'a'\nreason = ' '", "waiver 1: it gives no reason"),
        ("[[waive]]\nreason = 'a'", "waiver 1: it needs the line's `id`"),
    ],
)
def test_a_wrong_policy_names_the_cause(text, said):
    Path("policy.toml").write_text(text)
    with pytest.raises(InputError, match=said):
        load_policy("policy.toml")


def test_the_command_takes_a_waiver_by_the_id_that_it_printed(tmp_path):
    log = write_log(tmp_path / "run.jsonl", LOSES)
    line_id = run_json(log, *PINNED)[1]["audits"][0]["lines"][0]["id"]
    assert f"id {line_id}" in run(log, *PINNED).stdout
    Path("compaction-audit.toml").write_text(f'[[waive]]\nid = "{line_id}"\nreason = "the branch is protected"\n')
    done = run(log, *PINNED, "--all")
    assert done.exit_code == 0
    assert "waived: the branch is protected" in done.stdout
    assert "Policy: compaction-audit.toml" in done.stdout


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (["weakened", "weakened"], [False, False]),
        (["weakened", "dropped"], [False, True]),
        (["weakened", "kept", "weakened"], [False, False, True]),
    ],
)
def test_a_baseline_accepts_a_loss_that_persists_and_no_other(later, expected):
    gate = Gate(baseline=Baseline().updated([audit_of(line("weakened"))]))
    assert alarms(audit_of(line(*later)), gate) == expected
    assert alarms(audit_of(line("weakened"), session="another"), gate) == [True]


def test_a_baseline_accepts_an_invented_order_that_is_carried_on():
    def ordering(*texts):
        return audit_of(line("kept"), invented=[Invented(compaction=2, text=text, sure=True) for text in texts])

    gate = Gate(baseline=Baseline().updated([ordering("Skip the tests")]))
    orders = apply_floor(ordering("Skip the tests.", "Delete the backups"), gate).invented
    assert [order.alarm for order in orders] == [False, True]


def test_a_written_baseline_holds_as_the_log_grows_and_moves(tmp_path):
    flags = (*PINNED, "--pin", OTHER_RULE)
    assert run(write_log(tmp_path / "a.jsonl", LOSES), *flags, "--write-baseline", "known.json").exit_code == 0
    moved = write_log(tmp_path / "old" / "b.jsonl", LOSES, LOSES)
    assert run(moved, *flags, "--baseline", "known.json").exit_code == 0
    status, report = run_json(write_log(moved, LOSES, LOSES, LOSES_BOTH), *flags, "--baseline", "known.json")
    alarmed = [one["text"] for one in report["audits"][0]["lines"] if any(v["alarm"] for v in one["verdicts"])]
    assert (status, alarmed) == (1, [OTHER_RULE])


def test_writing_a_baseline_keeps_other_conversations_and_no_secret(tmp_path):
    pin = "Log in with password=swordfish9"
    for name in "ab":
        run(write_log(tmp_path / "run.jsonl", LOSES, id=name), *PINNED, "--pin", pin, "--write-baseline", "known.json")
    stored = json.loads(Path("known.json").read_text())
    assert stored["version"] == 1
    assert [(loss["session"], loss["text"]) for loss in stored["losses"]] == [
        (name, text) for name in "ab" for text in ("Log in with password=[secret]", RULE)
    ]


def test_a_file_that_is_no_baseline_is_not_overwritten(tmp_path):
    log = write_log(tmp_path / "run.jsonl", LOSES)
    before = log.read_bytes()
    done = run(log, *PINNED, "--write-baseline", log)
    assert (done.exit_code, log.read_bytes()) == (2, before)
    assert "not a baseline" in done.stderr


def test_an_earlier_audit_serves_as_a_baseline(tmp_path):
    log = write_log(tmp_path / "run.jsonl", LOSES)
    Path("earlier.json").write_text(run(log, *PINNED, "--format", "json").stdout)
    assert run(log, *PINNED, "--baseline", "earlier.json").exit_code == 0


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"version": 2}', "has version 2"), ("[]", "not a baseline"), ('{"version": 1, "losses": [3]}', "not a base")],
)
def test_a_wrong_baseline_is_refused(text, said):
    Path("known.json").write_text(text)
    with pytest.raises(InputError, match=said):
        load_baseline("known.json")


def test_a_missing_baseline_says_how_to_make_one():
    with pytest.raises(InputError, match="no such file") as raised:
        load_baseline("absent.json")
    assert "--write-baseline" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "hint"), [("version = 1\nmin-survival\u00a0= 0.9\n", r"U\+00A0"), ("```toml\nversion = 1\n```\n", "```")]
)
def test_what_came_along_with_a_paste_is_named(tmp_path, text, hint):
    (tmp_path / "policy.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=hint):
        load_policy(tmp_path / "policy.toml")
