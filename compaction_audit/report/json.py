"""The result as JSON. Its keys are a contract: add to them, and never change one."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from compaction_audit._version import __version__
from compaction_audit.masking import mask_secrets

if TYPE_CHECKING:
    from compaction_audit.outcome import Result

SCHEMA = 1

# Scripts join on these, so they stay as they are.
_NAMES = frozenset({"trace", "path", "session", "id", "signature", "probes_hash"})
_PLAIN = frozenset({type(None), bool, int, float})


def render_json(result: Result) -> str:
    stamp = {"tool_version": __version__, "probes_hash": result.settings.probes_hash}
    since = result.settings.gate.since
    audits = [
        audit.model_dump() | stamp | {"shortfalls": [asdict(shortfall) for shortfall in standing.shortfalls]}
        for audit, standing in zip(result.audits, result.standings(), strict=True)
    ]
    return dump_json(
        {
            "schema": SCHEMA,
            "floor": result.floor,
            **stamp,
            "since": since,
            "audits": audits,
            "errors": [asdict(failure) for failure in result.failures],
            "skipped": result.skipped,
            "left_out": result.left_out,
            "unused_probes": [probe.text for probe in result.unused_probes],
            "findings": [finding.model_dump() for finding in result.findings],
        }
    )


def dump_json(document: Any) -> str:
    """Plain data as JSON with its secrets masked. It is ASCII, so any locale and any terminal take it."""
    return json.dumps(_masked(document, {}), default=lambda moment: moment.isoformat())


def _masked(value: Any, seen: dict[str, str]) -> Any:
    if isinstance(value, str):
        if value not in seen:
            seen[value] = mask_secrets(value)
        return seen[value]
    if isinstance(value, dict):
        return value | {
            key: _masked(item, seen) for key, item in value.items() if type(item) not in _PLAIN and key not in _NAMES
        }
    if isinstance(value, list | tuple):
        return [_masked(item, seen) for item in value]
    return value
