"""What the loop keeps under goals/rounds/. These models are also the JSON that the command prints."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import read_text
from compaction_audit.core.formats import dump_json

VERSION = 1

Agent = Literal["drive", "develop"]
GapClass = Literal["world", "domain", "contract", "runtime", "steering", "surface", "harness"]
Stop = Literal["budget", "done", "parked", "unhealthy", "not-reproducible", "not-attributable", "propose", "frozen"]
Step = Literal["measure", "develop", "verify", "remeasure", "end"]
Outcome = Literal["kept", "rolled-back", "proposed", "no-gap", "stopped"]

GAP_CLASSES: tuple[GapClass, ...] = get_args(GapClass)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def indented_json(document: object) -> str:
    """Return indented JSON with its secrets masked, since records are committed."""
    return json.dumps(json.loads(dump_json(document)), indent=2) + "\n"


class Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    def to_json(self) -> str:
        return indented_json(self.model_dump())


class Stored(Record):
    """A record that is a file of its own."""

    version: int = VERSION


class Gap(Record):
    """One way in which the product falls short of a request."""

    gap_class: GapClass | None = Field(alias="class")
    """None when the score command named no known class."""
    claim: str
    size: float | None = None


class Finding(Record):
    """Something that the compaction audit, or the lint of an agent's settings, found."""

    agent: Agent | None
    gap_class: Literal["harness", "runtime"] | None = Field(default=None, alias="class")
    """Set for a confident loss. All else is only noted."""
    kind: Literal["loss", "invented", "defect", "unknown", "lint"]
    text: str
    verdict: str | None = None
    """The verdict on a line, or the severity of a lint finding."""
    source: str | None = None
    """Where the line was said (goal.md, facts.md, brief, log or probe), or the lint rule."""
    compaction: int | None = None
    evidence: str | None = None
    """What is left of the line, or the fix for a lint finding."""
    path: str
    at: int | None = None
    run: str | None = None


class Audited(Record):
    """How much of one agent's work a round's audit saw. With no conversation, a lack of findings proves nothing."""

    conversations: int = 0
    compactions: int = 0


class Sample(Record):
    """One run of one request."""

    run: str
    """Its folder under goals/rounds/. Empty for a held-out wording, of which nothing is kept."""
    score: float
    gaps: list[Gap] = []
    lost: list[str] = []
    """Lines that the product's agent surely lost in a compaction."""
    judge: float | None = None
    exit_status: int | None = 0
    """Of `drive`. None when it ran out of time."""
    seconds: float = 0.0


class Provenance(Record):
    """What a score rests on. Two scores are comparable as far as these agree."""

    fixture: str
    revision: str
    model: str
    contract: str
    scorer: str
    audit: str | None = None
    """The signature of the compaction audit, where the product left a log for it."""
    judge: str | None = None
    judge_counts: bool = False


class Runs(Record):
    """The samples of one wording."""

    samples: list[Sample] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float:
        return round(fmean(sample.score for sample in self.samples), 9)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def spread(self) -> tuple[float, float]:
        """The lowest and the highest sample."""
        scores = [sample.score for sample in self.samples]
        return min(scores), max(scores)

    @property
    def worst(self) -> Sample:
        return min(self.samples, key=lambda sample: (sample.score, not sample.lost, not sample.gaps))


class Measurement(Runs):
    """The samples of one request on one revision. The score is that of the request's own wording."""

    request: str
    provenance: Provenance
    held_out: list[Runs] = []
    """One for each variant, in the order of their file names."""

    @property
    def wordings(self) -> list[Runs]:
        return [self, *self.held_out]

    @property
    def variants(self) -> Runs | None:
        """The samples of all variants together."""
        return Runs(samples=[one for runs in self.held_out for one in runs.samples]) if self.held_out else None


class Breakage(Record):
    """A request that passes on the old code, and fails on the new."""

    request: str
    how: str
    run: str
    """The folder of its worst sample. Empty when there is none to show."""


class PathRuling(Record):
    """Who may change a path, and why."""

    path: str
    access: Literal["free", "check", "propose", "frozen"]
    reason: str


class Lesson(Record):
    """An answer to "what cost time that a rule or check could have prevented?"."""

    text: str
    by: Literal["agent", "loop"]


class Proposal(Record):
    """A change that waits for a person."""

    kind: Literal["change", "request", "add-rule", "remove-check"]
    text: str
    rounds: list[int]
    file: str
    id: str | None = None
    """In a status: what `loop accept` and `loop reject` call a change or a request."""
    accepted: bool | None = None
    """In a status: the person's answer, if any."""


class Round(Stored):
    """The record of one round, stored as round.json."""

    number: int
    batch: int
    started: datetime = Field(default_factory=now)
    step: Step = "measure"
    outcome: Outcome | None = None
    reason: str | None = None
    stopped: Stop | None = None
    """Set on the last round of a batch."""

    request: str | None = None
    gap: Gap | None = None
    regression: bool = False
    """The floor was red at the start, so that was the task."""
    floor: Literal["pass", "fail", "unknown"] = "unknown"
    """Of the code that the round leaves behind."""
    passed: list[Measurement] = []
    """Requests that were sent first and showed no gap."""
    skipped: list[Measurement] = []
    """Requests that were sent first and showed only gaps that a person has set aside."""
    before: Measurement | None = None
    after: Measurement | None = None
    carried_over: bool | None = None
    """Whether the gain also showed in the held-out wordings. None without a gain, or without them."""
    rechecked: list[Measurement] = []
    """The other requests that had passed, on the new code."""
    broke: list[Breakage] = []

    code: str
    """A hash of the files at the start, without the loop's own records."""
    code_after: str | None = None
    """The same, after a change that was kept."""
    revision: str | None = None
    """The commit of the developing agent's change."""
    changes: list[PathRuling] = []
    by_products: list[str] = []
    """Paths that the loop's commands wrote, and that git does not ignore."""
    agent_settings: dict[str, list[str]] = {}
    """For each settings file, hashes of the compaction settings that this round saw in it."""

    audited: dict[Agent, Audited] = {}
    """For each agent that ran."""
    hooked: list[str] = []
    """The developing agents, by name, that ran the repair hook which the loop lent them."""
    harness: list[Finding] = []
    restated: list[str] = []
    lessons: list[Lesson] = []
    proposals: list[Proposal] = []
    notes: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score_before(self) -> float | None:
        return self.before.score if self.before else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score_after(self) -> float | None:
        return self.after.score if self.after else None

    @property
    def name(self) -> str:
        return f"{self.number:03}"

    @property
    def measurements(self) -> list[Measurement]:
        return [one for one in (*self.passed, *self.skipped, self.before, self.after, *self.rechecked) if one]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def end(self, outcome: Outcome, reason: str, stopped: Stop | None = None) -> None:
        self.step, self.outcome, self.reason, self.stopped = "end", outcome, reason, stopped


StoredT = TypeVar("StoredT", bound=Stored)


def refuse_newer(version: object, path: Path) -> None:
    """Raise InputError when a file has a newer format than this version reads."""
    if str(version).isdecimal() and int(str(version)) > VERSION:
        message = f"this is version {version} of the goals format, and this compaction-audit reads up to {VERSION}"
        raise InputError(message, path=path, hint="upgrade compaction-audit")


def read_record(model: type[StoredT], path: Path, *, hint: str = "restore it from git") -> StoredT:
    """Read a stored record. `hint` says what to do when it is damaged."""
    try:
        data = json.loads(read_text(path))
        refuse_newer(data.get("version"), path)
        return model.model_validate(data)
    except (ValueError, AttributeError, ValidationError):
        raise InputError("this record of the loop is damaged", path=path, hint=hint) from None
