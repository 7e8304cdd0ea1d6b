"""Many logs on this machine: bad logs, worker processes, kills, and two runs at once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from compaction_audit.core.errors import NoScoreError
from compaction_audit.history import recorder
from compaction_audit.history.store import Store
from compaction_audit.run import outcome, pool, runner
from compaction_audit.run.pool import WORKER_BYTES, Pace, thread_limits
from tests.agents.hermes.homes import Home, lived_in_home
from tests.history.support import (
    DB,
    LEXICAL,
    column,
    contents,
    counts,
    events,
    finish,
    journal,
    wait_for,
    write_logs,
)
from tests.support import LOSES, ROOT, RULE, run, run_json, write_log

JSON = ("--format", "json")
MANY = [f"run{number}" + "-loses" * (number % 3 == 0) for number in range(40)]


@pytest.fixture
def pools(monkeypatch):
    """The size of each pool that was asked for. Its work is done in this process."""
    sizes = []

    def in_process(tasks, settings, count):
        sizes.append(count)
        yield from (task.perform(settings) for task in tasks)

    monkeypatch.setattr(pool, "run_in_processes", in_process)
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setattr(pool, "free_memory", lambda: 2**40)
    return sizes


def sessions(report):
    return [audit["session"] for audit in report["audits"]]


def has_ended(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_workers_give_the_serial_result():
    write_logs(*MANY)
    lived_in_home(Path("logs/hermes"), days=4)
    Path("logs/notes.txt").write_text("no log")
    Path("bad.jsonl").write_text("no log")
    piped = write_log(Path("piped.jsonl"), LOSES).read_bytes()
    command = ("logs", ROOT / "traces", "bad.jsonl", "gone.jsonl", "-", *LEXICAL, *JSON)
    serial = run(*command, "--jobs", 1, "--db", "serial.db", input=piped)
    assert (serial.exit_code, len(json.loads(serial.stdout)["errors"])) == (1, 2)
    for flags in ((), ("--db", "history.db"), ("--db", "history.db")):
        spread = run(*command, "--jobs", 2, *flags, input=piped)
        assert (spread.exit_code, spread.stdout, spread.stderr) == (1, serial.stdout, serial.stderr)
    assert contents() == contents("serial.db")


@pytest.mark.parametrize(
    "flags", [("--jobs", 1), ("--jobs", 2), pytest.param(("--jobs", 2, "--db", "history.db"), marks=pytest.mark.slow)]
)
def test_a_crash_costs_one_log_and_the_pass(start, flags):
    status, out, err = finish(start(write_logs("a", "crashes", "b"), *LEXICAL, *JSON, *flags))
    report = json.loads(out)
    assert (status, report["floor"], sessions(report)) == (3, "unknown", ["a", "b"])
    assert "001-crashes.jsonl: error: a fault in compaction-audit: ZeroDivisionError" in err
    assert RULE not in err


@pytest.mark.parametrize("stage", [(runner, "assess", 0), (outcome, "place", 1), (recorder, "describe", 0)])
def test_a_crash_in_one_conversation_spares_the_others_and_is_tried_again(monkeypatch, stage):
    module, name, position = stage
    sound = getattr(module, name)

    def faulty(*args, **options):
        assert args[position].session != "second"
        return sound(*args, **options)

    with Home("hermes") as home:
        for session in ("first", "second", "third"):
            chat = home.chat(session)
            chat.user(f"{RULE}.")
            chat.work(3)
            chat.compact(f"{RULE}.")
    with monkeypatch.context() as patch:
        patch.setattr(module, name, faulty)
        for _ in range(2):
            status, report = run_json("hermes", *DB, "--new")
            assert (status, "while auditing session second" in report["errors"][0]["message"]) == (3, True)
    assert sorted(column("select session from audits")) == ["first", "third"]
    status, report = run_json("hermes", *DB, "--new")
    assert (status, sessions(report)) == (0, ["second"])


def test_a_run_stopped_inside_a_hermes_home_resumes(monkeypatch, assessed):
    def interrupted(trace, *args, **options):
        if len(assessed) == 2:
            raise KeyboardInterrupt
        return assess(trace, *args, **options)

    census, assess = lived_in_home(Path("hermes"), days=4), runner.assess
    with monkeypatch.context() as patch:
        patch.setattr(runner, "assess", interrupted)
        assert run("hermes", *DB).exit_code == 130
    run("hermes", *DB)
    assert len(assessed) == column("select count(*) from audits where compactions")[0] > 2
    assert (counts()["audits"], counts()["compactions"]) == (census.conversations, census.compactions)


def test_a_crash_in_a_reader_costs_one_log(monkeypatch):
    read = runner.read_traces
    monkeypatch.setattr(runner, "read_traces", lambda path, **only: 1 / 0 if "bad" in path else read(path, **only))
    status, report = run_json(write_logs("a", "bad", "b"), *LEXICAL)
    assert (status, sessions(report), len(report["errors"])) == (3, ["a", "b"], 1)


def test_an_error_that_would_hit_every_log_ends_the_run(monkeypatch):
    def no_model(*_, **__):
        raise NoScoreError("the model is missing")

    monkeypatch.setattr(runner, "assess", no_model)
    done = run(write_logs("a", "b"), *DB)
    assert (done.exit_code, done.stdout, done.stderr) == (3, "", "error: the model is missing\n")


def test_a_killed_worker_loses_nothing(start):
    serial = run(write_logs("a", "kills-once", "loses", "b"), *LEXICAL, *JSON)
    assert finish(start("logs", *LEXICAL, *JSON, "--jobs", 2)) == (1, serial.stdout, "")
    assert events().count("kills-once") == 2


@pytest.mark.slow
def test_a_log_that_kills_every_worker_is_named_and_the_rest_is_done(start):
    status, out, err = finish(start(write_logs("a", "kills", "b"), *DB, *JSON, "--jobs", 2))
    assert (status, sessions(json.loads(out))) == (3, ["a", "b"])
    assert "001-kills.jsonl: error: every worker that took this log was killed" in err
    assert events().count("kills") == pool.ATTEMPTS


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.slow
def test_a_killed_run_resumes_and_leaves_no_worker(start, jobs):
    process = start(write_logs("loses", "a", "waits1", "waits2", "b"), *DB, "--new", "--jobs", jobs)
    wait_for(lambda: sum(event.startswith("waits") for event in events()) == jobs and counts()["audits"] == 2)
    process.kill()
    wait_for(lambda: all(has_ended(pid) for pid, _ in journal()))
    assert finish(process)[1] == ""
    Path("journal").unlink()
    Path("go").touch()
    serial = run("logs", *LEXICAL, *JSON, "--db", "serial.db")
    assert finish(start("logs", *DB, *JSON, "--new", "--jobs", jobs)) == (1, serial.stdout, "")
    assert sorted(events()) == ["b", "waits1", "waits2"]
    assert contents() == contents("serial.db")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_in_the_middle_of_a_write_keeps_the_earlier_audit(monkeypatch):
    def killed(store, *_):
        # More than the page cache holds, so that the file itself is half written.
        store._db.execute("insert into invented (text) values (zeroblob(8000000))")
        os.kill(os.getpid(), signal.SIGKILL)

    run(write_log(Path("a.jsonl"), LOSES), *DB)
    before = contents()
    write_log(Path("a.jsonl"), LOSES, LOSES)
    if (child := os.fork()) == 0:
        try:
            monkeypatch.setattr(Store, "_write_lines", killed)
            run("a.jsonl", *DB)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert Path("history.db-journal").exists()
    assert run_json("history", "history.db")[1]["totals"]["compactions"] == 1
    assert contents() == before
    run("a.jsonl", *DB)
    assert counts()["compactions"] == 2


@pytest.mark.slow
def test_ctrl_c_stops_the_workers_without_a_traceback(start):
    process = start(write_logs("a", "waits1", "waits2"), *DB, "--jobs", 2)
    wait_for(lambda: len(events()) == 3 and counts()["audits"] == 1)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process) == (130, "", "\ninterrupted\n")
    assert all(has_ended(pid) for pid, _ in journal())


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so():
    script = Path("unguarded.py")
    script.write_text("from compaction_audit.history import audit\naudit('logs', scorer='lexical', jobs=2)\n")
    write_logs("a", "b")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, "the worker processes end as soon as they start" in done.stderr) == (1, True)


@pytest.mark.slow
def test_two_runs_at_once_store_each_log_once(start):
    serial = run(write_logs("meets", *MANY), *LEXICAL, *JSON, "--db", "serial.db")
    both = [start("logs", *DB, *JSON, "--jobs", 1) for _ in range(2)]
    assert [finish(process) for process in both] == [(1, serial.stdout, "")] * 2
    assert contents() == contents("serial.db")


def test_a_few_logs_start_no_worker(pools):
    assert run(write_logs("a", "b", "c"), *LEXICAL).exit_code == 0
    assert run("logs/000-a.jsonl", *LEXICAL, "--jobs", 8).exit_code == 0
    assert pools == []


def test_a_long_run_goes_to_all_cores_by_itself(pools, monkeypatch):
    serial = run_json(write_logs(*MANY), *LEXICAL, "--jobs", 1)
    monkeypatch.setattr(pool, "_START_SECONDS", 1e-9)
    assert run_json("logs", *LEXICAL) == serial
    assert pools == [8]


@pytest.mark.usefixtures("pools")
@pytest.mark.parametrize(
    ("seconds", "left", "workers"),
    [([0.1] * 3, 20, 1), ([0.1] * 3, 70, 3), ([0.1] * 3, 5000, 8), ([30, 0.01, 0.01], 100, 1), ([9] * 3, 2, 2)],
)
def test_workers_have_to_pay_for_their_start(seconds, left, workers):
    pace = Pace("lexical")
    for taken in seconds:
        pace.add(taken)
    assert pace.workers_for(left) == workers


@pytest.mark.usefixtures("pools")
@pytest.mark.parametrize(("loaded", "workers"), [([], 8), (["onnxruntime"], 6), (["torch"], 2)])
def test_loading_the_models_counts_as_part_of_the_start(monkeypatch, loaded, workers):
    on_cpu = SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: False))
    monkeypatch.setattr(pool, "sys", SimpleNamespace(modules=dict.fromkeys(loaded, on_cpu)))
    pace = Pace("semantic")
    for _ in range(3):
        pace.add(5)
    assert pace.workers_for(10) == workers


@pytest.mark.parametrize(("room", "sizes"), [(3.5, [3, 3]), (0.5, [])])
def test_memory_limits_the_workers(pools, monkeypatch, room, sizes):
    monkeypatch.setattr(pool, "free_memory", lambda: int(room * WORKER_BYTES["lexical"]))
    monkeypatch.setattr(pool, "_START_SECONDS", 1e-9)
    automatic, asked = run(write_logs(*MANY), *LEXICAL), run("logs", *LEXICAL, "--jobs", 6)
    assert (pools, automatic.stdout, automatic.stderr) == (sizes, asked.stdout, "")
    assert f"the free memory allows --jobs {max(sizes, default=1)}, not 6" in asked.stderr


@pytest.mark.usefixtures("pools")
def test_a_scorer_of_unknown_size_counts_as_the_largest():
    assert pool.room_for("toy") == pool.room_for("semantic") < pool.room_for("lexical")


@pytest.mark.parametrize("version", [1, 2])
def test_a_containers_limits_count(tmp_path, monkeypatch, version):
    limits = {
        1: {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "5000",
            "memory/memory.stat": "cache 900\ntotal_rss 1000",
        },
        2: {"cpu.max": "50000 100000", "memory.max": "5000", "memory.stat": "anon 1000\nfile 900"},
    }
    for name, text in limits[version].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(pool, "_CGROUP", tmp_path)
    assert (pool.cores(), pool.free_memory()) == (1, 4000)


@pytest.mark.usefixtures("pools")
def test_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    assert (thread_limits(4)["OMP_NUM_THREADS"], thread_limits(4)["MKL_NUM_THREADS"]) == ("2", "1")


@pytest.mark.parametrize("flags", [("--jobs", 0), ("--jobs", 2, "--scheduler", "tcp://127.0.0.1:1")])
def test_wrong_flags_are_refused(flags):
    done = run(write_logs("a"), *LEXICAL, *flags)
    assert (done.exit_code, "--jobs" in done.stderr) == (2, True)
