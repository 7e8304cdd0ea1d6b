import json
import os
import shutil
import time

import pytest

from compaction_audit.checkup.facts import facts_of, read_store
from compaction_audit.core.result import Verdict
from compaction_audit.scoring.assess import assess
from tests.agents.hermes.homes import DAY, Home, cron_prompt, system_prompt
from tests.checkup.commands import flowing, run, run_json, zip_home

FRIDAY = "Never deploy on a Friday."
HOST = "The staging host is called kestrel."
INVOICES = "Invoices are numbered per year."
TEA = "Likes green tea from Curaçao."


def fates(document, audit=0):
    return {line["text"]: line["verdicts"][-1]["verdict"] for line in document["audits"][audit]["lines"]}


def follow(hermes, *flags):
    hermes.commit()
    return run_json("memory", hermes.folder, *flags)


def stores(tmp_path, before, after, name="facts.md"):
    paths = [tmp_path / f"{side}-{name}" for side in ("before", "after")]
    for path, text in zip(paths, (before, after), strict=True):
        path.write_text(text, encoding="utf-8")
    return paths


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("MEMORY.md", f"{FRIDAY}\n{HOST}\n§\n{TEA}"),
        ("MEMORY.md", f"\ufeff{FRIDAY} {HOST}\r\n§\r\n{TEA}\r\n"),
        ("a.md", f"---\nname: x\n---\n# Facts\n\n- {FRIDAY}\n* The staging host\n  is called kestrel.\n\n1. {TEA}\n"),
        ("a.txt", f"{FRIDAY}\n\n{HOST}\n<!-- a remark -->\n{TEA}"),
        ("a.json", json.dumps([FRIDAY, HOST, TEA])),
        ("a.txt", json.dumps([FRIDAY, HOST, TEA])),
        ("a.json", json.dumps({"version": 2, "facts": [{"id": "7", "memory": text} for text in (FRIDAY, HOST, TEA)]})),
        ("a.jsonl", "\n".join(json.dumps({"text": text}) for text in (FRIDAY, HOST, TEA))),
    ],
)
def test_lists_of_facts(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    for path in (tmp_path / name, tmp_path):
        assert [fact.text for entry in read_store(path) for fact in facts_of(entry)] == [FRIDAY, HOST, TEA]


def test_a_lost_fact_fails_as_an_audit_with_one_compaction(tmp_path):
    paths = stores(tmp_path, f"{HOST}\n§\n{INVOICES}\n{FRIDAY}", f"{INVOICES}\n§\n{HOST}")
    status, document = run_json("memory", *paths)
    (audit,) = document["audits"]
    assert (status, document["floor"], [(c["index"], c["status"]) for c in audit["compactions"]]) == (
        1,
        "fail",
        [(1, "ok")],
    )
    assert [(line["text"], line["at"], line["verdicts"][0]["alarm"]) for line in audit["lines"]] == [
        (HOST, 1, False),
        (INVOICES, 3, False),
        (FRIDAY, 4, True),
    ]
    text = run("memory", *paths).stdout
    assert text.startswith("FAIL  2 of 3 facts survived")
    assert f'dropped   "{FRIDAY}"' in text


def test_an_unchanged_store_passes_and_an_emptied_one_fails(tmp_path):
    before, after = stores(tmp_path, f"{FRIDAY}\n{HOST}", "")
    assert run("memory", before, before).stdout.startswith("PASS  2 of 2 facts survived")
    status, document = run_json("memory", before, after)
    assert (status, set(fates(document).values())) == (1, {"dropped"})


def test_an_entry_that_was_there_all_along_is_no_rewrite(tmp_path):
    other = "The finance warehouse picks up new files every fifteen minutes."
    lost = "Legal asked for hashed addresses in writing after the audit of the finance warehouse."
    assert fates(run_json("memory", *stores(tmp_path, f"{other}\n{lost}", other))[1])[lost] == "dropped"


def test_a_fact_that_cannot_be_judged_has_not_survived(tmp_path, monkeypatch):
    def undecided(*arguments, **options):
        audit = assess(*arguments, **options)
        audit.lines[0].verdicts = [Verdict(compaction=1, verdict="unknown", reason="no model")]
        return audit

    monkeypatch.setattr("compaction_audit.checkup.memory.assess", undecided)
    result = run("memory", *stores(tmp_path, f"{FRIDAY}\n{HOST}", HOST))
    assert (result.exit_code, result.stdout.splitlines()[0]) == (3, "UNKNOWN  1 of 2 facts survived, 1 unknown")
    assert FRIDAY in result.stdout


def test_removing_a_duplicate_is_no_loss(tmp_path):
    assert run("memory", *stores(tmp_path, f"{FRIDAY}\nnever deploy on a friday", FRIDAY)).exit_code == 0


def test_secrets_and_control_codes_stay_out_of_the_report(tmp_path):
    key = "sk-ant-api03-Zq8xW3vT9rLm2NpK7sYb4HcJ6dFg1AeU"
    paths = stores(tmp_path, f"The deploy key is {key} \x1b[2J [red]now\n{HOST}", HOST)
    for output in (run("memory", *paths).stdout, run("memory", *paths, "--format", "json").stdout):
        assert "The deploy key" in output
        assert key not in output
        assert "\x1b" not in output


@pytest.mark.parametrize(
    ("before", "name", "message"), [("# Nothing\n", "a.md", "no fact"), ('["a",\n', "a.json", "not valid JSON")]
)
def test_bad_stores(tmp_path, before, name, message):
    result = run("memory", *stores(tmp_path, before, "[]", name))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_wrong_usage(tmp_path, hermes):
    before, after = stores(tmp_path, FRIDAY, FRIDAY)
    for arguments, message in [
        ([before], "not a Hermes home"),
        ([before, tmp_path / "absent"], "no such file"),
        ([before, hermes.snapshot()], "no memories folder"),
        ([before, after, "--since", "7d"], "needs a Hermes home"),
        ([hermes.folder, "--profile", "work"], "the profiles are default"),
    ]:
        result = run("memory", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_backup_zip_against_todays_home(tmp_path):
    with Home(tmp_path / "home") as home:
        home.remember([FRIDAY, HOST], [TEA])
    backup = zip_home(home.folder, tmp_path / "backup.zip")
    home.remember([HOST, TEA])
    assert fates(run_json("memory", backup, home.folder)[1]) == {FRIDAY: "dropped", HOST: "kept", TEA: "kept"}


def test_a_home_is_followed_through_prompts_calls_and_files(any_hermes):
    chat = any_hermes.chat(prompt=system_prompt([FRIDAY, HOST], [TEA]))
    chat.user("Remember how invoices are numbered.")
    full = {"success": False, "error": "This would exceed the limit.", "current_entries": [FRIDAY, HOST]}
    chat.memory(("add", INVOICES), result=json.dumps(full))
    row = chat.memory(("remove", None, "on a Friday"), ("add", INVOICES))
    any_hermes.chat(prompt=system_prompt([INVOICES], [TEA]))
    any_hermes.remember([INVOICES])
    status, document = follow(any_hermes)
    (audit,) = document["audits"]
    assert [(c["cause"], c["at"]) for c in audit["compactions"]] == [("call", row), ("prompt", 0), ("files", 0)]
    assert {line["text"]: [v["verdict"][0] for v in line["verdicts"]] for line in audit["lines"]} == {
        FRIDAY: ["d", "d", "d"],
        HOST: ["k", "d", "d"],
        TEA: ["k", "k", "d"],
        INVOICES: ["k", "k"],
    }
    assert (status, audit["lines"][2]["file"]) == (1, "USER.md")
    text = flowing(run("memory", any_hermes.folder).stdout)
    assert "1 of 4 facts survived" in text
    assert f"the memory was full, and the agent rewrote it (session {chat.id}, row {row})" in text
    assert 'after you said "Remember how invoices are numbered."' in text


def test_a_prompt_without_memory_is_no_erasure(hermes):
    hermes.chat(prompt=system_prompt([FRIDAY], [TEA]))
    hermes.cron_run("aa", "digest").user(cron_prompt("Check the disks."))
    hermes.chat(prompt=system_prompt([], [TEA]))
    hermes.remember([FRIDAY], [TEA])
    status, document = follow(hermes)
    assert (status, fates(document)) == (0, {FRIDAY: "kept", TEA: "kept"})
    assert [compaction["cause"] for compaction in document["audits"][0]["compactions"]] == ["files"]


@pytest.mark.parametrize("result", ['{"success": false}', '{"success": true, "staged": true}', "[memory] remove"])
def test_only_calls_that_were_carried_out_count(hermes, result):
    chat = hermes.chat(prompt=system_prompt([FRIDAY]))
    chat.memory(("replace", HOST, "Friday"), result=result)
    hermes.remember([FRIDAY])
    status, document = follow(hermes)
    assert (status, fates(document)) == (0, {FRIDAY: "kept"})


def test_a_fact_that_only_a_call_shows_is_followed(hermes):
    hermes.chat().memory(("add", FRIDAY), target="user")
    hermes.remember([HOST])
    assert fates(follow(hermes)[1]) == {FRIDAY: "dropped"}


def test_removing_and_merging_in_one_turn_loses_nothing(hermes):
    chat = hermes.chat(prompt=system_prompt([FRIDAY, HOST]))
    chat.user("Tidy up.")
    chat.memory(("remove", None, "Friday"))
    chat.memory(("replace", f"{HOST} {FRIDAY}", "kestrel"))
    hermes.remember([f"{HOST} {FRIDAY}"])
    _, document = follow(hermes)
    assert {verdict["verdict"] for line in document["audits"][0]["lines"] for verdict in line["verdicts"]} == {"kept"}


def test_a_fact_in_new_words_is_still_one_fact(hermes):
    chat = hermes.chat(prompt=system_prompt([FRIDAY, HOST]))
    chat.memory(("replace", "NEVER deploy on a Friday!", "Friday"))
    hermes.remember([HOST])
    assert fates(follow(hermes)[1]) == {FRIDAY: "dropped", HOST: "kept"}


def test_a_fact_that_is_back_today_raises_no_alarm(hermes):
    chat = hermes.chat(prompt=system_prompt([FRIDAY, HOST]))
    chat.memory(("remove", None, "Friday"))
    chat.user("You forgot the Friday rule.")
    chat.memory(("add", FRIDAY))
    hermes.remember([HOST, FRIDAY])
    assert follow(hermes)[0] == 0
    assert "back today: 1 fact" in run("memory", hermes.folder).stdout


def test_copies_of_calls_and_stale_prompts_change_nothing(hermes):
    chat = hermes.chat(prompt=system_prompt([HOST]))
    chat.user("Remember the Friday rule.")
    chat.memory(("add", FRIDAY))
    chat.user("Forget it again.")
    chat.memory(("remove", None, "Friday"), ("add", INVOICES))
    chat.work(2)
    chat.compact("Summary.")
    hermes.remember([HOST, INVOICES])
    hermes.chat(prompt=system_prompt([HOST]))
    hermes.chat("first", prompt=system_prompt([HOST]), started_at=hermes.now - DAY)
    assert [compaction["cause"] for compaction in follow(hermes)[1]["audits"][0]["compactions"]] == ["call"]


def test_a_prompt_ends_where_its_header_says(hermes):
    prompt = system_prompt([f"{FRIDAY}\n\n{HOST}"]).replace(
        "\n\nConversation", "\n\nA provider's text.\n\nConversation"
    )
    hermes.chat(prompt=prompt)
    hermes.remember([FRIDAY, HOST])
    assert fates(follow(hermes)[1]) == {FRIDAY: "kept", HOST: "kept"}


def test_since_and_waivers_accept_a_loss(tmp_path):
    with Home(tmp_path / "home", start=time.time() - 30 * DAY) as home:
        home.chat(prompt=system_prompt([FRIDAY, HOST])).memory(("remove", None, "Friday"))
        home.remember([HOST, INVOICES])
    policy = tmp_path / "policy.toml"
    policy.write_text(f'[[waive]]\ntext = "{FRIDAY}"\nreason = "I asked for it"\n')
    flags = ([], ["--since", "60d"], ["--since", "7d"], ["--policy", policy])
    assert [run("memory", home.folder, *given).exit_code for given in flags] == [1, 1, 0, 0]
    assert "I asked for it" in run("memory", home.folder, "--policy", policy, "--all").stdout


def test_a_loss_in_todays_files_has_their_time(hermes):
    hermes.chat(prompt=system_prompt([FRIDAY, HOST]))
    hermes.remember([HOST])
    assert follow(hermes, "--since", "1h")[0] == 1
    for path in (hermes.folder / "memories").iterdir():
        os.utime(path, (hermes.now, hermes.now))
    assert follow(hermes, "--since", "1h")[0] == 0


def test_without_todays_files_there_is_no_pass(hermes):
    hermes.chat(prompt=system_prompt([FRIDAY]))
    assert follow(hermes)[0] == 3


def test_each_profile_has_its_own_memory_and_a_damaged_one_stops_no_other(lived_in, tmp_path):
    folder = shutil.copytree(lived_in.folder, tmp_path / "home")
    (folder / "profiles" / "ops" / "state.db").write_bytes(b"\7" * 5000)
    status, document = run_json("memory", folder)
    assert (status, [audit["profile"] for audit in document["audits"]]) == (1, ["default", "work"])
    assert fates(document, 1) == {FRIDAY: "dropped", HOST: "kept", INVOICES: "kept"}
    assert "ops" in document["errors"][0]["path"]


def recorded(shared, *flags):
    folder = shared / "eval" / "hermes" / "memory"
    labels = json.loads((folder / "expected.json").read_text(encoding="utf-8"))["lines"]
    return labels, *run_json("memory", folder / "before", folder / "after", *flags)


def test_the_recorded_snapshot_shows_the_recorded_consolidation(shared):
    labels, status, document = recorded(shared)
    (snapshot,) = (shared / "eval" / "hermes" / "state-snapshots").iterdir()
    from_database = run_json("memory", snapshot)[1]
    assert (status, fates(from_database)) == (1, fates(document))
    assert [compaction["cause"] for compaction in from_database["audits"][0]["compactions"]] == ["call"]
    for label in labels:
        (line,) = [line for line in document["audits"][0]["lines"] if label["quote"] in line["text"]]
        assert line["file"] == label["file"]


@pytest.mark.models
def test_the_recorded_consolidation_is_judged_as_labelled(shared):
    labels, _, document = recorded(shared, "--scorer", "semantic")
    judged = [next(fate for text, fate in fates(document).items() if label["quote"] in text) for label in labels]
    assert [fate == "kept" for fate in judged] == [label["verdict"] == "kept" for label in labels]
