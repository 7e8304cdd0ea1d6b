"""The notice that a log is of a newer format than its reader knows."""

import pytest

from compaction_audit.agents.shared.builder import Builder
from compaction_audit.agents.shared.drift import NEWEST_TRIED
from tests.agents.logs import RULE, Claude, Codex, Pi, read


def notices(steps, version="999.0.0"):
    """Return the problems of a log with one step a line: a reply, a compaction, or a record of that unknown type."""
    builder = Builder()
    for at, step in enumerate(steps, start=1):
        builder.start(None, at)
        if step == "reply":
            builder.reply("Done.")
        elif step == "compact":
            builder.compact("A summary.")
        else:
            builder.pass_unknown(step)
    return builder.build(path="log", format="codex", session="s", agent_version=version).problems


def test_unknown_records_around_compactions_give_one_notice():
    (notice,) = notices(["far", "reply", "before", "compact", "after", "reply", "far", "reply", "compact", "after"])
    assert (notice.at, notice.blocks_pass) == (3, False)
    assert "version 999.0.0 is newer" in notice.message
    assert "(before, after)" in notice.message


def test_an_unknown_record_away_from_compactions_gives_none():
    assert not notices(["far", "reply", "compact", "reply", "far"])


@pytest.mark.parametrize(
    ("version", "count"), [(NEWEST_TRIED["codex"], 0), ("0.99.0", 0), ("0.1000.0-alpha.2", 1), (None, 1)]
)
def test_only_a_version_that_may_be_newer_gives_a_notice(version, count):
    assert len(notices(["compact", "new"], version)) == count


def test_a_notice_quotes_no_prose():
    (notice,) = notices(["compact", "my password is \x1b[2J", ["a list"]])
    assert "(unnamed)" in notice.message


NEW = {"version": "9.0.0"}
NEW_CODEX = [Codex.meta(cli_version="9.0.0"), Codex.message("user", RULE)]


@pytest.mark.parametrize(
    "records",
    [
        [*Claude.compaction(), Claude.attachment("novel"), Claude.attachment("date"), Claude.assistant(**NEW)],
        [{"type": "novel"}, {"type": "last-prompt"}, *Claude.compaction(), Claude.assistant(**NEW)],
        [*Claude.compaction(), Claude.record("system", subtype="novel"), Claude.assistant(**NEW)],
        [*NEW_CODEX, Codex.compacted(message="It."), Codex.record("novel"), Codex.record("world_state")],
        [*NEW_CODEX, Codex.compacted(message="It."), Codex.record("response_item", type="novel")],
        [*NEW_CODEX, Codex.compacted({"type": "novel"}, {"type": "compaction"})],
        Pi.log(Pi.message("a", "user", RULE), Pi.compaction("b", "a"), {"type": "novel", "id": "c"}),
    ],
)
def test_each_reader_names_what_it_does_not_know(tmp_path, records):
    (notice,) = read(tmp_path, records).problems
    assert "unknown type (novel)" in notice.message
