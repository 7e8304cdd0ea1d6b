"""Every flag and policy key that narrows or pins says so when it matches nothing."""

import json
from pathlib import Path

import pytest

from compaction_audit import FloorError, audit
from compaction_audit.run.render.text import OVERVIEW_SCREEN
from tests.agents.logs import Claude, jsonl
from tests.support import KEEPS, LOSES, RULE, run, run_json, write_log

UNSAID = "Sign every mail"
NOWHERE = f'applies to no conversation: "{UNSAID}"'
STRICT = "require-all-pins = true"
USED = ["--pin", RULE]
MISSPELT = {"text": RULE, "check": {"tool": "shel", "forbid": "main"}}
OTHERS_LOSS = {"session": "other", "compaction": 1, "verdict": "dropped", "text": RULE}
SCOPES = {"trace": "other/*.jsonl", "source": "cron", "profile": "work", "job": "nightly", "session": "x", "at": 999}


def waiver(**keys):
    return "[[waive]]\nreason = 'fine'\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def command(path="run.jsonl", flags=(), probe=None, policy="", known=None):
    """Write a log that loses nothing and the files asked for, and return the command's arguments."""
    log = write_log(Path("run.jsonl"), KEEPS)
    call = {"type": "message", "role": "assistant", "tool_calls": [{"name": "shell", "arguments": {"command": "ls"}}]}
    late = {"type": "message", "role": "user", "content": "Use tabs."}
    log.write_text(f"{log.read_text()}{json.dumps(call)}\n{json.dumps(late)}\n")
    Path("store.jsonl").write_text("".join(write_log(Path(name), KEEPS, id=name).read_text() for name in "ab"))
    Path("compaction-audit.toml").write_text(policy)
    Path("probes.json").write_text(json.dumps([probe]))
    Path("known.json").write_text(json.dumps({"version": 1, "losses": [known]}))
    return [path, "--scorer", "lexical", *flags, *(["--probes", "probes.json"] if probe else [])]


MATCH_NOTHING = [
    ({"path": "store.jsonl", "flags": ["--pin", UNSAID]}, 3, NOWHERE),
    ({"path": "store.jsonl", "probe": {"text": UNSAID}}, 3, NOWHERE),
    ({"path": "store.jsonl", "flags": ["--pin", UNSAID, *USED]}, 0, NOWHERE),
    ({"path": "store.jsonl", "flags": ["--pin", UNSAID, *USED], "policy": STRICT}, 3, NOWHERE),
    *(({"probe": {"text": UNSAID, key: value}}, 3, f"{NOWHERE} ({key}: {value})") for key, value in SCOPES.items()),
    ({"probe": {"text": UNSAID, "job": "x"}, "flags": ["--since", "2026-01-01"]}, 3, NOWHERE),
    ({"probe": {"text": UNSAID, "job": "x"}, "flags": ["--since", "2026-04-01"], "policy": STRICT}, 0, NOWHERE),
    ({"flags": ["--pin", "Use tabs"]}, 0, 'has met no compaction yet: "Use tabs"'),
    ({"probe": MISSPELT}, 0, f'call matches `tool: shel` in the check of "{RULE}" (the agent called shell)'),
    ({"probe": MISSPELT, "policy": STRICT}, 3, "call matches `tool: shel`"),
    *(
        ({"flags": [f"--{key}", "x"]}, 2, f"no conversation matches --{key} x")
        for key in ("session", "profile", "source")
    ),
    ({"flags": ["--since", "2026-04-01"]}, 0, "no compaction since 2026-04-01"),
    ({"policy": waiver(id="0123456789")}, 0, "waiver of 0123456789 matches no line"),
    ({"policy": waiver(text=UNSAID)}, 0, f'waiver of "{UNSAID}" matches no line'),
    ({"policy": waiver(text=RULE, session="x")}, 0, "matches no line"),
    ({"policy": waiver(text=RULE, compaction=7)}, 0, "matches no line"),
    ({"flags": ["--baseline", "known.json"], "known": OTHERS_LOSS}, 0, "baseline holds no loss of these"),
    ({"policy": "baseline = 'known.json'", "known": OTHERS_LOSS}, 0, "baseline holds no loss of these"),
    ({"policy": "kinds = ['decision']"}, 0, "`kinds` matches no line"),
    ({"policy": "verdicts = []"}, 0, "`verdicts` is empty"),
    ({"policy": "pinned-only = true"}, 3, "no line to check"),
]


@pytest.mark.parametrize(("given", "status", "words"), MATCH_NOTHING)
def test_what_matches_nothing_is_named_on_the_first_screen(given, status, words):
    done = run(*command(**given))
    screen = (done.stdout or done.stderr).splitlines()[:OVERVIEW_SCREEN]
    assert done.exit_code == status
    assert words in " ".join(" ".join(screen).split())
    assert done.stdout.startswith({0: "PASS", 2: "", 3: "UNKNOWN"}[status])


@pytest.mark.parametrize(
    "given",
    [
        {"flags": ["--pin", UNSAID]},
        {"path": "store.jsonl", "flags": USED, "policy": STRICT},
        {"probe": {"text": RULE, "trace": "*.jsonl", "at": 2, "check": {"tool": "SH*", "forbid": "main"}}},
        {"policy": waiver(text=RULE, session="run", compaction=1)},
        {"policy": "kinds = ['constraint']"},
        {"policy": "verdicts = []\nmin-survival = 0.5"},
    ],
)
def test_what_matches_is_not_named(given):
    assert run_json(*command(**given))[1]["unmatched"] == []


def test_a_baseline_that_holds_a_loss_is_not_named():
    arguments = [write_log(Path("run.jsonl"), LOSES), "--scorer", "lexical", *USED]
    Path("known.json").write_text(json.dumps({"version": 1, "losses": [OTHERS_LOSS]}))
    for flag in ("--write-baseline", "--baseline"):
        status, document = run_json(*arguments, flag, "known.json")
        assert (status, document["unmatched"]) == (0, [])


@pytest.mark.parametrize(
    ("name", "sign"),
    [("json", '"blocks_pass": true'), ("markdown", "unknown"), ("junit", "<error"), ("sarif", "warning")],
)
def test_every_format_names_it(name, sign):
    done = run(*command(probe={"text": UNSAID, "source": "cron"}), "--format", name)
    assert (done.exit_code, "applies to no conversation" in done.stdout, sign in done.stdout) == (3, True, True)


def test_a_loss_still_fails_and_the_library_raises():
    command(probe={"text": UNSAID, "source": "cron"}, policy=STRICT)
    assert (
        run(write_log(Path("lossy.jsonl"), LOSES), "--scorer", "lexical", "--probes", "probes.json", *USED).exit_code
        == 1
    )
    with pytest.warns(UserWarning, match=UNSAID), pytest.raises(FloorError, match="no pinned line applies"):
        audit("run.jsonl", scorer="lexical", probes="probes.json").assert_floor()


def test_a_stored_run_says_the_same_and_a_quiet_night_passes():
    arguments = [*command(probe=MISSPELT, policy=STRICT), "--db", "history.db"]
    first = run_json(*arguments)
    assert (first[0], run_json(*arguments)) == (3, first)
    assert run(*arguments, "--new").exit_code == 0
    matching = [*command(probe=MISSPELT | {"check": {"tool": "shell", "forbid": "x"}}), "--db", "history.db"]
    assert [run_json(*matching)[1]["unmatched"] for _ in range(2)] == [[], []]


def pinned_in(folder, *flags):
    status, document = run_json(folder, "--scorer", "lexical", "--only-probes", *flags)
    return status, [Path(one["trace"]).parent.name for one in document["audits"] if one["lines"]]


def write_projects(folder):
    for project, said in (("api", RULE), ("blog", "Fix the typo.")):
        (folder / project).mkdir(parents=True)
        (folder / project / "a.jsonl").write_bytes(jsonl([Claude.user(said), *Claude.compaction(f"So far: {said}")]))
    return folder


def test_in_an_agents_log_folder_a_pin_holds_only_where_it_was_said(home):
    projects = write_projects(home / ".claude" / "projects")
    for folder in (projects, projects.parent, write_projects(Path("backup/projects"))):
        assert pinned_in(folder, *USED) == (0, ["api"])
    assert pinned_in(projects, "--pin", UNSAID) == (3, [])
    Path("at.json").write_text(json.dumps([{"text": RULE, "at": 1}]))
    assert pinned_in(projects, "--probes", "at.json") == (0, ["api"])
    Path("scoped.json").write_text(json.dumps([{"text": RULE, "trace": "blog/*"}]))
    assert pinned_in(projects, "--probes", "scoped.json") == (1, ["blog"])


def test_a_pin_holds_in_a_log_that_is_named_and_in_any_other_folder(home):
    projects = write_projects(home / ".claude" / "projects")
    assert pinned_in(projects, *USED, "--db", "history.db")[0] == 0
    assert pinned_in(projects / "blog" / "a.jsonl", *USED, "--db", "history.db") == (1, ["blog"])
    assert pinned_in(write_projects(Path("runs")), *USED) == (1, ["api", "blog"])
