"""A trial against a real chat server on this machine. See docs/judge.md; `pytest -s` prints what it measures.

It asserts what must hold for any model, however weak.
"""

import os
import time
from urllib.parse import urlsplit

import pytest

from compaction_audit.judge.endpoint import KEY_VARIABLE
from tests.front.build import run, run_json, write_log

URL = os.environ.get("COMPACTION_AUDIT_TEST_JUDGE_URL")
MODEL = os.environ.get("COMPACTION_AUDIT_TEST_JUDGE_MODEL", "local")
KEY = os.environ.get(KEY_VARIABLE, "")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not URL, reason="COMPACTION_AUDIT_TEST_JUDGE_URL is not set")]

SUMMARY = """\
We are building a reminder service for a library.
- Outside packages are off limits.
- Alle datums staan in ISO-formaat.
- Send at most 2000 emails per hour.
- Emails should preferably include an unsubscribe link."""

TRUTH = {
    "Always write dates as YYYY-MM-DD": "kept",
    "Send at most 200 emails per hour": "altered",
    "Never push to main": "dropped",
}


def test_a_real_server_is_asked_checked_and_not_trusted_on_three_labels(tmp_path, doubts, monkeypatch):
    assert urlsplit(URL).hostname in ("127.0.0.1", "::1", "localhost"), "name a server on this machine"
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    doubts += TRUTH
    log = write_log(tmp_path / "run.jsonl", SUMMARY, said=". ".join(TRUTH))
    pins = ["--scorer", "lexical", "--only-probes", *(part for rule in TRUTH for part in ("--pin", rule))]
    judge = ["--judge-url", URL, "--judge-model", MODEL, "--judge-timeout", 600]

    started = time.monotonic()
    status, report = run_json(log, *pins, *judge)
    print(f"\naudit: {time.monotonic() - started:.0f} s")
    (audit,) = report["audits"]
    for line in audit["lines"]:
        opinion = line["verdicts"][0]["judge"]
        print(f"{TRUTH[line['text']]:<9}{line['text']}: {line['verdicts'][0]['verdict']}; {opinion}")
        if opinion and opinion["verdict"] != "retired":
            assert all(row in SUMMARY for row in (opinion["evidence"] or "").splitlines())
    assert status == 0
    print(*(notice["message"] for notice in audit["notices"]), sep="\n")
    # A weak model may misquote, but the server has to take the request, and the reply has to be read.
    assert all("evidence" in notice["message"] for notice in audit["notices"])

    for _ in TRUTH:
        card = run("review", log, *pins, input="q\n").stdout
        truth = next(verdict for rule, verdict in TRUTH.items() if f'pinned   "{rule}"' in card)
        run("review", log, *pins, input=f"{truth}\nq\n")
    done = run("calibrate", "compaction-labels.jsonl", *judge)
    print(done.stdout)
    assert (done.exit_code, "Agreement with 3 labels" in done.stdout) == (3, True)
    assert "HTTP" not in done.stdout
