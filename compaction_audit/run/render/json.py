"""The result as JSON. Its keys are a contract: add to them, and never change one."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from compaction_audit._version import __version__
from compaction_audit.core.formats import SCHEMA, dump_json

if TYPE_CHECKING:
    from compaction_audit.core.result import Audit
    from compaction_audit.gate.floor import FloorReasons
    from compaction_audit.run.data import RunData


def render_json(result: RunData) -> str:
    """Return the result as one JSON document."""
    stamp = {"tool_version": __version__, "probes_hash": result.settings.probes_hash}
    since = result.settings.gate.since

    def as_data(audit: Audit, standing: FloorReasons) -> dict[str, Any]:
        return audit.model_dump() | stamp | {"shortfalls": [asdict(shortfall) for shortfall in standing.shortfalls]}

    audits = [partial(as_data, *pair) for pair in zip(result.audits, result.standings(), strict=True)]
    return dump_json(
        {
            "schema": SCHEMA,
            "floor": result.floor,
            **stamp,
            "since": since,
            "audits": audits,
            "errors": [asdict(failure) for failure in result.failures],
            "questions": result.settings.asking and result.settings.asking.tally.counts(),
            "skipped": result.skipped,
            "left_out": result.left_out,
            "unused_probes": [probe.text for probe in result.unused_probes],
            "unmatched": [asdict(one) for one in result.unmatched],
            "findings": [finding.model_dump() for finding in result.findings],
        }
    )
