"""A real Dask scheduler with two worker processes, on loopback and without its dashboard."""

import json
import logging
import shutil
import socket
import sys
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from compaction_audit.run import cluster as our_cluster
from compaction_audit.scoring.offline.engines.pretrained import EMBEDDER, ENTAILMENT
from tests.agents.hermes.homes import lived_in_home
from tests.history.support import DB, LEXICAL, contents, counts, events, finish, journal, wait_for, write_logs
from tests.support import ROOT, RULE, run, run_json, write_log

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

JSON = ("--format", "json")


@contextmanager
def local_cluster(workers, folder):
    with (
        # On a busy machine, a restart can take longer than Dask waits for it.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        distributed.LocalCluster(
            n_workers=0,
            threads_per_worker=2,
            processes=True,
            memory_limit=0,
            host="127.0.0.1",
            scheduler_port=0,
            # Dask serves its health pages also without the dashboard.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 1},
            dashboard_address=None,
            local_directory=str(folder),
            preload=["tests.history.rig"],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        cluster.scale(workers)
        wait_for(lambda: len(cluster.scheduler.workers) == workers)
        yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(2, tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def on_cluster(own_folder, cluster):
    wait_for(lambda: len(cluster.scheduler.workers) == 2)
    return "--scheduler", cluster.scheduler_address


def test_a_cluster_gives_the_serial_result(on_cluster):
    write_logs(*(f"meets{number}" + "-loses" * (number % 3 == 0) for number in range(12)))
    lived_in_home(Path("more/hermes"), days=4)
    Path("logs/notes.txt").write_text("no log")
    Path("bad.jsonl").write_text("no log")
    Path("probes.yaml").write_text("probes:\n  - text: Keep invoices for a year\n    trace: logs/001-*\n")
    shutil.copytree(ROOT / "traces", "more", dirs_exist_ok=True)
    command = ("logs", Path("more").resolve(), "bad.jsonl", "gone.jsonl", *LEXICAL, "--probes", "probes.yaml", *JSON)
    serial = run(*command, "--jobs", 1, "--db", "serial.db")
    assert (serial.exit_code, len(json.loads(serial.stdout)["errors"])) == (1, 2)
    for flags in ((), ("--db", "history.db"), ("--db", "history.db")):
        spread = run(*command, *on_cluster, *flags)
        assert (spread.exit_code, spread.stdout) == (1, serial.stdout)
    assert contents() == contents("serial.db")
    assert len({pid for pid, _ in journal()}) == 2


def test_a_killed_worker_loses_nothing(on_cluster):
    serial = run_json(write_logs("a", "kills-once", "loses", "b", "c"), *LEXICAL)
    assert run_json("logs", *LEXICAL, *on_cluster) == serial
    assert events().count("kills-once") == 2


def test_bad_logs_do_not_stop_the_rest(on_cluster):
    status, report = run_json(write_logs("a", "kills", "b", "crashes", "c"), *LEXICAL, *on_cluster)
    assert (status, [audit["session"] for audit in report["audits"]]) == (3, ["a", "b", "c"])
    assert [Path(error["path"]) for error in report["errors"]] == [
        Path("logs/001-kills.jsonl"),
        Path("logs/003-crashes.jsonl"),
    ]


def test_a_stopped_run_resumes(on_cluster, start):
    process = start(write_logs("loses", "a", "waits"), *DB, *on_cluster)
    wait_for(lambda: "waits" in events() and counts()["audits"] == 2)
    process.kill()
    Path("go").touch()
    assert run_json("logs", *DB, *on_cluster) == run_json("logs", *LEXICAL)
    assert (events().count("a"), events().count("loses"), counts()["audits"]) == (1, 1, 3)


@pytest.mark.parametrize("differs", ["version", "signature"])
def test_a_worker_of_another_build_gives_no_score(on_cluster, monkeypatch, differs):
    if differs == "version":
        monkeypatch.setattr(our_cluster, "__version__", "0.0.0")
    else:
        monkeypatch.setattr(our_cluster, "signature_of", lambda _: "refitted")
    done = run(write_logs("a"), *LEXICAL, *on_cluster)
    assert (done.exit_code, "a worker has another version" in done.stderr) == (3, True)


@pytest.mark.models
def test_each_model_is_loaded_once_a_worker(on_cluster):
    for number in range(8):
        unseen = f"Pushing to the main branch of {uuid.uuid4().hex[:8]} is off limits."
        write_log(Path("logs", f"{number}.jsonl"), unseen, said=f"{RULE}.", id=f"meets{number}")
    status, report = run_json("logs", "--only-probes", "--pin", RULE, *on_cluster)
    assert (status in (0, 1), len(report["audits"]), report["errors"]) == (True, 8, [])
    loads = Counter(entry for entry in journal() if entry[1].startswith("loads:"))
    workers = {pid for pid, _ in journal()}
    assert loads == {(pid, f"loads:{model.name}"): 1 for pid in workers for model in (EMBEDDER, ENTAILMENT)}
    assert len(workers) == 2


def test_a_cluster_without_workers_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(our_cluster, "WORKER_SECONDS", 0.1)
    with local_cluster(0, tmp_path) as empty:
        done = run(write_logs("a"), *LEXICAL, "--scheduler", empty.scheduler_address)
    assert (done.exit_code, "the cluster has no workers" in done.stderr) == (3, True)


def test_a_scheduler_that_goes_away_is_no_pass(tmp_path, start):
    with local_cluster(0, tmp_path) as empty:
        process = start(write_logs("a"), *LEXICAL, "--scheduler", empty.scheduler_address)
        wait_for(lambda: empty.scheduler.tasks)
    status, out, err = finish(process)
    assert (status, out, "the cluster failed" in err, "Traceback" in err) == (3, "", True, False), err


def test_an_address_where_nothing_answers_is_named(monkeypatch):
    monkeypatch.setattr(our_cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        done = run(write_logs("a"), *LEXICAL, "--scheduler", address)
    assert (done.exit_code, f"no Dask scheduler answers at {address}" in done.stderr) == (2, True)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = run(write_logs("a"), *LEXICAL, "--scheduler", "tcp://127.0.0.1:1")
    assert (done.exit_code, ".[dask]" in done.stderr) == (2, True)
