import csv
import io
import json
from xml.etree import ElementTree

import pytest

from compaction_audit.fidelity import adherence_of, measure, simulate
from compaction_audit.report.plots import as_image, plot_adherence, plots_as_svg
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
    assert (done.exit_code, done.stdout.startswith("1 run")) == (2, True)


def test_text_from_a_log_stays_text(tmp_path):
    models = ["=1+1;@SUM(A1)", "$\\bad{$ <b>\x1b[31m", "_模型"]
    for number, model in enumerate(models):
        read = [call("-read", path=SECRET), result("x" * 900)]
        write_log(
            tmp_path / "runs" / f"{number}.jsonl", user(RULE), *read, *read, reply(), compaction(RULE), model=model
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
    assert len(str(found).splitlines()) < 50
    assert max(map(len, str(found).splitlines())) <= 80
    plots = plots_as_svg(found)
    assert list(plots) == ["survival", "budget"]
    assert "The first 10 of 60" in texts_of(plots["survival"])
    assert "estimates" in texts_of(plots["budget"])
    assert plots == plots_as_svg(found)


def test_simulated_data_says_so_in_the_plot():
    figure = plot_adherence(adherence_of(*simulate(step, runs=20), simulated=True))
    assert "SIMULATED" in texts_of(as_image(figure, "svg"))
