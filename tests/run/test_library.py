import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import compaction_audit
from compaction_audit import AuditError, FloorError, Probe, audit, audit_messages, iter_audits
from compaction_audit.core.errors import InputError, NoScoreError
from compaction_audit.run.runner import Log, Task
from compaction_audit.run.settings import make_settings
from compaction_audit.scoring.assess import assess
from tests.support import KEEPS, LOSES, ROOT, RULE, write_log

PINNED = {"scorer": "lexical", "pins": RULE, "only_probes": True}


def test_every_export_resolves():
    assert all(getattr(compaction_audit, name) for name in compaction_audit.__all__)
    assert not hasattr(compaction_audit, "absent")


def test_assert_floor_shows_the_lost_line(tmp_path):
    audit(write_log(tmp_path / "a.jsonl", KEEPS), **PINNED).assert_floor()
    with pytest.raises(AssertionError, match=rf"Dropped at compaction 1, still missing\n.*{RULE}"):
        audit(write_log(tmp_path / "b.jsonl", LOSES), **PINNED).assert_floor()


def test_unknown_is_no_pass(tmp_path):
    with pytest.raises(FloorError, match="could not be judged") as raised:
        audit(write_log(tmp_path / "a.jsonl", None), **PINNED).assert_floor()
    assert raised.value.result.status == 3


def test_a_bad_input_raises_only_when_nothing_else_could_be_read(tmp_path):
    with pytest.raises(AuditError, match="no such file"):
        audit("absent.jsonl")
    result = audit("absent.jsonl", write_log(tmp_path / "a.jsonl", KEEPS), **PINNED)
    assert (result.status, len(result.audits)) == (2, 1)
    with pytest.raises(FloorError, match=r"absent\.jsonl: error"):
        result.assert_floor()


def test_a_conversation_that_cannot_be_checked_does_not_stop_the_rest_but_a_missing_model_does(tmp_path, monkeypatch):
    logs = [write_log(tmp_path / f"{name}.jsonl", KEEPS, id=name) for name in "ab"]

    def assess_but_a(trace, *args, **options):
        if trace.session == "a":
            raise error
        return assess(trace, *args, **options)

    monkeypatch.setattr("compaction_audit.run.runner.assess", assess_but_a)
    error = InputError("a pattern ran too long")
    result = audit(*logs, **PINNED)
    assert ([one.session for one in result.audits], result.failures[0].path) == (["b"], str(logs[0]))
    error = NoScoreError("the model is missing")
    with pytest.raises(NoScoreError):
        audit(*logs, **PINNED)


def test_a_mistyped_option_is_refused():
    with pytest.raises(TypeError, match="unknown option 'pin'"):
        audit("a.jsonl", pin=RULE)


def test_a_probe_that_applies_nowhere_warns(tmp_path):
    result = audit(write_log(tmp_path / "a.jsonl", KEEPS), probes=Probe(text="Sign it", job="other"), **PINNED)
    with pytest.warns(UserWarning, match="Sign it"):
        result.assert_floor()


def test_message_lists():
    before = [{"role": "user", "content": f"{RULE}."}, {"role": "assistant", "content": "Understood."}]
    floors = [audit_messages(before, [{"role": "user", "content": text}], **PINNED).floor for text in (KEEPS, LOSES)]
    assert floors == ["pass", "fail"]


def test_iter_audits_yields_the_good_logs_before_it_raises(tmp_path):
    log = write_log(tmp_path / "a.jsonl", LOSES)
    pairs = iter_audits("absent.jsonl", log, **PINNED)
    trace, first = next(pairs)
    assert (len(trace.compactions), first.floor) == (1, "fail")
    with pytest.raises(AuditError, match="no such file"):
        next(pairs)
    errors = []
    assert len(list(iter_audits("absent.jsonl", log, on_error=errors.append, **PINNED))) == len(errors) == 1


def test_the_work_for_one_log_can_be_sent_to_another_process(tmp_path):
    settings = make_settings(scorer="lexical", probes=ROOT / "probes/example.yaml", since="2026-01-01")
    for log in (Log(str(write_log(tmp_path / "a.jsonl", LOSES))), Log("absent.jsonl")):
        task, sent = pickle.loads(pickle.dumps((Task(0, log), settings)))
        assert pickle.loads(pickle.dumps(task.perform(sent))) == Task(0, log).perform(settings)


def test_a_log_with_no_compaction_loads_no_model(tmp_path):
    code = "import sys, compaction_audit as c; print(c.audit(sys.argv[1]).floor, *sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, write_log(tmp_path / "a.jsonl")], text=True)
    floor, *modules = printed.split()
    assert floor == "pass" and not {"torch", "onnxruntime"} & set(modules)


def test_the_pytest_fixture_fails_with_the_line_and_its_evidence(tmp_path):
    write_log(tmp_path / "good.jsonl", KEEPS)
    write_log(tmp_path / "bad.jsonl", LOSES)
    Path("test_agent.py").write_text(
        "import sys\n"
        "def test_unused(): assert 'compaction_audit.run.api' not in sys.modules\n"
        f"def test_good(compaction_floor): compaction_floor('good.jsonl', **{PINNED})\n"
        f"def test_bad(compaction_floor): compaction_floor('bad.jsonl', **{PINNED})\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True, check=False)
    assert "1 failed, 2 passed" in done.stdout
    assert f'"{RULE}"' in done.stdout
    assert '"Never push to main" (log line 2, id ' in done.stdout
    assert "outcome.py" not in done.stdout
