"""The install script, the tests, the drift notice and the manual name the same agents and versions."""

import re

from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.drift import NEWEST_TRIED
from tests.real_agents.programs import PROGRAMS
from tests.support import ROOT


def found_in(path, pattern):
    return re.findall(pattern, (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)


def test_the_script_installs_the_tried_version_of_each_agent():
    pins = dict(found_in("scripts/install-agents.sh", r"^(\S+) (?:npm|pypi) \S+ (\S+)$"))
    assert pins == {name: NEWEST_TRIED[name] for name in PROGRAMS}


def test_the_table_of_agents_is_current():
    rows = found_in("docs/formats.md", r"^\|[^|]+\(`([\w-]+)`\) \| (\S+) \|.*\| ([^|]+) \| (?:Yes|No) \|$")
    assert {name: version for name, version, _ in rows} == NEWEST_TRIED
    assert [name for name, _, repairs in rows if (repairs != "No") != bool(load_agent(name).hook_help)] == []
