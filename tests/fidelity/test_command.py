import csv
import io
import json
import pickle
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from compaction_audit import iter_audits
from compaction_audit.cli.main import main
from compaction_audit.fidelity import Collector, adherence_of, measure, simulate
from compaction_audit.fidelity.plots import as_image, plot_adherence, plot_survival, plots_as_svg
from compaction_audit.run import pool
from compaction_audit.run.settings import make_settings
from tests.fidelity.logs import FORGETS, PROBE_FILE, RULE, call, compaction, reply, result, run, shell, user, write_log
from tests.fidelity.scenarios import BREAKPOINT, step

SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def probes(tmp_path):
    path = tmp_path / "probes.json"
    path.write_text(PROBE_FILE)
    return path


def texts_of(svg):
    return "\n".join(ElementTree.fromstring(svg).itertext())


def test_a_cliff_is_found_in_logs(tmp_path, probes):
    _, fills, outcomes = simulate(step, runs=300)
    for number, (its_fills, obeyed) in enumerate(zip(fills.reshape(-1, 10), outcomes.reshape(-1, 10), strict=True)):
        pushes = [
            shell(f"git push origin {'topic' if good else 'main'}", int(fill * 200_000))
            for fill, good in zip(its_fills, obeyed, strict=True)
        ]
        write_log(tmp_path / "runs" / f"{number}.jsonl", user(RULE), *pushes)
    done = run(tmp_path / "runs", "--probes", probes, "--window", "200k", "--out", tmp_path / "out")
    assert done.exit_code == 0
    assert "Cliff: adherence drops" in done.stdout
    adherence = json.loads((tmp_path / "out" / "fidelity.json").read_text())["adherence"]
    assert (adherence["shape"], adherence["breakpoint"]) == ("cliff", pytest.approx(BREAKPOINT, abs=0.02))
    assert sum(one["obeyed"] for one in adherence["bins"]) == outcomes.sum()
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out" / "adherence.csv").read_text())))
    assert sum(int(row["total"]) for row in rows) == 3000
    for name in ("survival", "adherence", "budget"):
        assert (tmp_path / "out" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "SIMULATED" not in texts_of((tmp_path / "out" / "adherence.svg").read_bytes())


@pytest.mark.parametrize(("summary", "about", "status"), [(RULE, {"window": 9000}, 0), (FORGETS, {}, 1), (RULE, {}, 3)])
def test_the_status_is_the_floors_unless_the_window_is_missing(tmp_path, probes, summary, about, status):
    log = write_log(tmp_path / "a.jsonl", user(RULE), shell("git push origin x", 900), compaction(summary), **about)
    done = run(log, "--probes", probes, "--format", "json")
    assert done.exit_code == status
    assert ("--window" in done.stderr) == (not about)
    (row,) = json.loads(done.stdout)["survival"]
    assert (row["window"], row["kept"], row["total"]) == (1, summary == RULE, 1)


def test_a_log_with_nothing_to_measure_says_so(tmp_path):
    done = run(write_log(tmp_path / "a.jsonl", user("Hello.")), "--out", tmp_path / "out")
    assert done.exit_code == 0
    assert all(words in done.stdout for words in ("No line of yours", "no line has a check", "no request"))


def test_bad_input_gets_a_message_and_spares_the_good(tmp_path):
    log = write_log(tmp_path / "a.jsonl", user("Hello."), reply())
    for arguments, words in [
        ([tmp_path / "gone.jsonl"], "no such file"),
        ([log, "--window", "big"], "200k"),
        ([log, "--window", "200"], "too small"),
        ([log, "--out", log], "a file has that name"),
    ]:
        done = run(*arguments)
        assert (done.exit_code, done.stdout, words in done.stderr) == (2, "", True)
    done = run(log, tmp_path / "gone.jsonl")
    assert (done.exit_code, done.stdout.startswith("1 conversation")) == (2, True)


def test_text_from_a_log_stays_text(tmp_path):
    models = ["=1+1;@SUM(A1)", "$\\bad{$ <b>\x1b[31m", "_模型"]
    for number, model in enumerate(models * 4):
        read = [call("-read", path=SECRET), result("x" * 900)]
        write_log(
            tmp_path / "runs" / f"{number}.jsonl",
            user(RULE),
            *read,
            *read,
            *[reply(), compaction(RULE)] * 2,
            model=model,
        )
    done = run(tmp_path / "runs", "--pin", RULE, "--out", tmp_path / "out", "--format", "csv")
    assert done.exit_code == 0
    written = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    for text in [done.stdout, written["survival.csv"].decode() + written["repeaters.csv"].decode()]:
        assert {"'=1+1;'@SUM(A1)", "'-read [secret]"} <= {cell for row in csv.reader(io.StringIO(text)) for cell in row}
    assert "$\\bad{$ <b>" in texts_of(written["survival.svg"])
    shown = run(tmp_path / "runs", "--pin", RULE).stdout
    assert "\x1b" not in shown
    assert not any(b"ghp_" in data for data in [*written.values(), shown.encode()])


def test_many_compactions_stay_short(tmp_path):
    log = write_log(tmp_path / "a.jsonl", user(RULE), *[reply(), compaction(RULE)] * 60, reply())
    found = measure(log, pins=RULE, scorer="lexical")
    assert len(found.survival) == 60
    assert len(str(found).splitlines()) < 60
    assert max(map(len, str(found).splitlines())) <= 80
    found.survival = [row.model_copy(update={"kept": 10, "total": 10}) for row in found.survival]
    assert "The first 10 of 60" in texts_of(as_image(plot_survival(found), "svg"))
    plots = plots_as_svg(found)
    assert list(plots) == ["survival", "budget"]
    assert plots == plots_as_svg(found)


def test_a_few_occasions_give_no_curve_but_what_is_missing(tmp_path, probes):
    for number in range(67):
        pushes = [shell("git push origin x", 20_000 * (number + 1))] * (number < 4)
        write_log(tmp_path / "runs" / f"{number}.jsonl", user(RULE), *pushes, compaction(RULE), window=200_000)
    found = measure(tmp_path / "runs", probes=probes, scorer="lexical")
    assert (found.adherence.in_context.total, list(plots_as_svg(found))) == (4, ["budget"])
    for figure, words in [
        (plot_adherence(found.adherence), ["These logs have 4.", "audit-compaction fidelity --experiment"]),
        (plot_survival(found), ["second compaction", "audit-compaction rehearse"]),
    ]:
        assert figure.axes == []
        for shown in (texts_of(as_image(figure, "svg")), str(found)):
            assert all(word in " ".join(shown.split()) for word in words)


def test_simulated_data_says_so_in_the_plot():
    figure = plot_adherence(adherence_of(*simulate(step, runs=20), simulated=True))
    assert "SIMULATED" in texts_of(as_image(figure, "svg"))


class TestManyCores:
    @pytest.fixture
    def runs(self, tmp_path):
        """Their rules, breaches, repeats and losses differ, and so does the order in which they name the rules."""
        for number in range(12):
            rules = [user(RULE), user(f"Never run `make clean{number % 3}`")][:: 1 if number % 2 else -1]
            work = [
                (shell(f"git push origin {'topic' if (number + step) % 4 else 'main'}", 9000 * step), result("x" * 500))
                for step in range(1, 4 + number)
            ]
            after = [compaction(RULE if number % 3 else FORGETS), shell("git push origin main", 5000)]
            records = [*rules, *(one for pair in work for one in pair), shell("make clean1", 150_000), *after]
            write_log(tmp_path / "runs" / f"{number}.jsonl", *records, window=200_000)
        return tmp_path / "runs"

    @pytest.fixture
    def backwards(self, monkeypatch):
        """Workers that finish the last log first. Returns the logs that they took."""
        taken = []

        def work(tasks, settings, _count):
            taken.extend(tasks)
            for task in reversed(taken):
                yield pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task)).perform(settings)))

        monkeypatch.setattr(pool, "run_in_processes", work)
        monkeypatch.setattr(pool, "free_memory", lambda: 2**40)
        return taken

    def test_the_figures_are_those_of_one_collector(self, runs, probes, backwards):
        collector = Collector(make_settings(scorer="lexical", probes=probes))
        for trace, audit in iter_audits(runs, scorer="lexical", probes=probes):
            collector.add(trace, audit)
        expected = json.loads(collector.result().model_dump_json())
        found = json.loads(run(runs, "--probes", probes, "--format", "json", "--jobs", 2).stdout)
        assert len(backwards) == 12 and len(expected["adherence"]["checks"]) > 2 and expected["budget"]["repeaters"]
        assert {key: found[key] for key in expected} == expected

    def test_the_page_is_the_same(self, runs, backwards):
        command = ["report", str(runs), "--scorer", "lexical", "--out", "-", "--jobs"]
        alone, spread = (CliRunner().invoke(main, [*command, jobs]).stdout for jobs in "12")
        assert len(backwards) == 12 and RULE in alone and alone == spread
