"""Every import path and name that a release offered."""

import importlib

import pytest

RELEASED = {
    "": "Audit AuditError Check FloorError Policy Probe Result Waiver __version__ audit audit_messages iter_audits",
    ".checks": "Occasion Watch add_breaches may_hold_ban occasions_of watches_of",
    ".cli.main": "main",
    ".fidelity": "Adherence Collector Fidelity adherence_of measure simulate",
    ".history": "audit",
    ".language": "Lexicon Words analyse flatten lexicon_for term_set_of terms_of tokens_of",
    ".limits": "MIB MAX_LINE_BYTES MAX_DOCUMENT_BYTES MAX_NESTING MAX_UNPACKED_BYTES MAX_UNPACK_RATIO "
    "UNPACK_ALLOWANCE_BYTES MAX_DAMAGED_LINES MAX_BLANK_LINES RECENT_OUTPUT_CHARS MAX_ARGUMENT_CHARS MAX_TEXT_BYTES "
    "MAX_YAML_BYTES MAX_YAML_DEPTH MAX_YAML_ALIASES MAX_YAML_NODES REGEX_SECONDS",
    ".lint": "Effective Finding LintResult compression_settings explain_losses lint",
    ".loop": "HarnessScore Status calibrate decide init run score_log status",
    ".pytest_plugin": "compaction_floor",
    ".readers": "find_logs neutral_lines read_traces trace_from_messages",
    ".readers.claude_code": "read recognises",
    ".readers.codex": "read recognises",
    ".readers.hermes": "Profile is_export is_hermes open_database profiles read_export read_hermes",
    ".readers.neutral": "neutral_lines read recognises",
    ".readers.pi": "read recognises",
    ".report.html": "render_html summary_of",
    ".report.plots": "as_image plot_adherence",
    ".survival": "Scorer load_scorer",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_path_keeps_its_names(path):
    module = importlib.import_module(f"compaction_audit{path}")
    names = RELEASED[path].split()
    assert [name for name in names if not hasattr(module, name)] == []
    assert set(names) <= set(getattr(module, "__all__", names))


def test_an_old_path_gives_the_same_objects_as_the_new_one():
    from compaction_audit.readers import hermes
    from compaction_audit.readers import read_traces as forwarded
    from compaction_audit.survival import Scorer, load_scorer

    from compaction_audit.agents.logs import read_traces

    assert forwarded is read_traces
    assert hermes.is_export({"type": "message"}) is False
    scorer = load_scorer("lexical")
    assert isinstance(scorer, Scorer)
    assert (scorer.name, scorer.models) == ("lexical", None)
    assert 0 < scorer.threshold("line") < 1


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("compaction_audit.readers.nothing")
