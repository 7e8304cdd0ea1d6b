"""The installed plugin in the real Hermes Agent."""

import re
import shutil

import pytest

from compaction_audit import audit
from compaction_audit.core.files import cache_dir
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN
from tests.real_agents.conftest import hermes, model  # noqa: F401
from tests.repair.logs import RULE, run

# ruff: noqa: F811
pytestmark = pytest.mark.slow

WORK = "Now read the notes."
TURNS = (RULE, "The parcels go by train.", "They leave at noon.", "That is all.", WORK)


def hook(hermes, verb, *flags):
    done = run("hook", verb, "hermes", "--yes", *flags, env={"HERMES_HOME": str(hermes.home)})
    assert done.exit_code == 0, done.output


def blocks_after(model, number):
    pattern = re.compile(f"{REPAIR_OPEN}.*?{REPAIR_CLOSE}", re.S)
    return [pattern.findall(request.text) for request in model.requests_after_summary(number)]


def verdicts(hermes):
    [line] = [line for line in audit(hermes.home, scorer="lexical").audits[0].lines if line.text == RULE]
    return [(verdict.verdict, verdict.where) for verdict in line.verdicts]


def test_without_the_plugin_the_opening_rule_is_gone(hermes, model):
    hook(hermes, "install")
    hook(hermes, "uninstall")
    hermes.read_until(summaries=2, once_told=WORK)

    assert hermes.converse(*TURNS) == "Done."

    assert RULE not in model.requests_after_summary(2)[0].text
    assert verdicts(hermes)[1] == ("dropped", None)


@pytest.mark.parametrize("in_place", [True, False])
def test_with_it_the_rule_is_there_after_two_compactions_in_one_turn(hermes, model, in_place):
    hermes.configure(compression={"in_place": in_place})
    hook(hermes, "install", "--timeout", "120")
    hermes.read_until(summaries=2, once_told=WORK)

    assert hermes.converse(*TURNS) == "Done."

    assert RULE in model.requests_after_summary(2)[0].text
    assert (cache_dir() / "hook.log").read_text().count("lines delivered") == 2, "one block a compaction"
    assert all(len(blocks) == 1 and blocks[0].count(RULE) == 1 for blocks in blocks_after(model, 1))
    assert verdicts(hermes) == [("kept", "reinjected")] * 2
    shutil.rmtree(hermes.home / "compaction-audit")
    assert verdicts(hermes)[1] == ("dropped", None), "state.db alone does not show the block"


def test_a_cron_run_gets_its_own_and_its_pinned_lines(hermes, model):
    pinned = "Post no reports on Sundays."
    hermes.configure(platform_toolsets={"cron": ["file"]})
    hook(hermes, "install", "--timeout", "120", "--pin", pinned)
    hermes.read_until(summaries=2)

    created = hermes.run("cron", "create", "1h", f"{WORK} {RULE}", "--name", "notes")
    hermes.run("cron", "run", re.search(r"\b[0-9a-f]{12}\b", created)[0])
    hermes.run("cron", "tick")

    assert model.summaries == 2
    assert pinned not in model.requests[0].text
    assert all(RULE in block and pinned in block for [block] in blocks_after(model, 1))
    assert audit(hermes.home, scorer="lexical").audits[0].source == "cron"
    assert verdicts(hermes) == [("kept", "reinjected")] * 2
