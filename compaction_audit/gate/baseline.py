"""Known losses, which the floor accepts so that only new ones fail it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from compaction_audit.core.errors import InputError, unknown_version
from compaction_audit.core.files import StrPath, read_text, write_atomically
from compaction_audit.core.masking import mask_secrets
from compaction_audit.core.result import HARM, Audit, Invented, Line, Verdict, effective_verdict, split_losses, text_key

BASELINE_VERSION = 1


class KnownLoss(BaseModel):
    """One accepted loss. It names no path and no line number, so it holds when the log grows or moves."""

    model_config = ConfigDict(frozen=True)

    session: str
    compaction: int
    verdict: Literal["weakened", "altered", "dropped", "invented"]
    id: str | None = None
    text: str


class Baseline:
    """Known losses, looked up by session and by a line's id or words."""

    def __init__(self, losses: Iterable[KnownLoss] = ()) -> None:
        self.losses = list(dict.fromkeys(losses))
        self._by_name: dict[tuple[str, str], list[KnownLoss]] = {}
        for known in self.losses:
            for name in {known.id or "", text_key(known.text)} - {""}:
                self._by_name.setdefault((known.session, name), []).append(known)

    def accepts(self, session: str, line: Line, loss: Sequence[Verdict]) -> bool:
        """Whether this loss, or a worse one, is known. The words count too, since pinning a line may change its id."""
        if not self.losses:
            return False
        candidates = self._by_name.get((session, line.id)) or self._by_name.get((session, text_key(line.text)), [])
        compactions = {verdict.compaction for verdict in loss}
        harm = HARM[effective_verdict(loss[0])]
        return any(known.compaction in compactions and HARM.get(known.verdict, 0) >= harm for known in candidates)

    def accepts_order(self, session: str, order: Invented) -> bool:
        """Whether this invented order is known."""
        return any(known.verdict == "invented" for known in self._by_name.get((session, text_key(order.text)), []))

    def updated(self, audits: Sequence[Audit]) -> Baseline:
        """Return a baseline with the current losses of these conversations, and what is known of the others."""
        sessions = {audit.session for audit in audits}
        others = [known for known in self.losses if known.session not in sessions]
        current = [known for audit in audits for known in _losses_in(audit)]
        return Baseline(sorted([*others, *current], key=lambda known: (known.session, known.compaction, known.text)))


def load_baseline(path: StrPath) -> Baseline:
    """Read a baseline, or the JSON of an earlier audit."""
    try:
        return _from_document(json.loads(read_text(path)), path)
    except InputError as error:
        if not isinstance(error.__context__, FileNotFoundError):
            raise
        # The policy may have named it, so say what the file is for.
        raise InputError(
            "no such file to read the baseline from",
            path=path,
            hint="check the path, or write one with --write-baseline FILE",
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            "this is not a baseline",
            path=path,
            line=getattr(error, "lineno", None),
            hint="write one, under a new name, with --write-baseline FILE",
        ) from None


def write_baseline(baseline: Baseline, path: StrPath) -> None:
    losses = [known.model_dump(exclude_none=True) for known in baseline.losses]
    document = {"version": BASELINE_VERSION, "losses": losses}
    write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _from_document(document: Any, path: StrPath) -> Baseline:
    is_audit = "audits" in document
    version = document["schema" if is_audit else "version"]
    if version > BASELINE_VERSION:
        raise unknown_version("baseline", version, BASELINE_VERSION, path)
    if is_audit:
        return Baseline().updated([Audit.model_validate(audit) for audit in document["audits"]])
    return Baseline(KnownLoss.model_validate(known) for known in document["losses"])


def _losses_in(audit: Audit) -> Iterator[KnownLoss]:
    def known(text: str, **fields: Any) -> KnownLoss:
        return KnownLoss(session=audit.session, text=mask_secrets(text), **fields)

    for line in audit.lines:
        for first, *_ in split_losses(line):
            yield known(line.text, id=line.id, compaction=first.compaction, verdict=effective_verdict(first))
    for order in audit.invented:
        yield known(order.text, compaction=order.compaction, verdict="invented")
