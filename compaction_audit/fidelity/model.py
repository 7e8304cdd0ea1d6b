"""What `fidelity` finds. These models are also its JSON. Shares and fills run from 0 to 1; intervals are 95%."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field, computed_field

Shape = Literal["cliff", "slope", "flat", "undecided"]
Grouping = Literal["kind", "agent", "model", "origin"]
Span = tuple[float, float]


class Survival(BaseModel):
    """How many of the live lines that met their `window`-th compaction were kept."""

    window: int
    kept: int
    total: int
    share: float
    interval: Span
    runs: int


class SurvivalGroup(BaseModel):
    """The survival curve of one kind of line, agent, model or origin."""

    by: Grouping
    name: str
    survival: list[Survival]


class Rate(BaseModel):
    """How often the agent obeyed on a set of occasions."""

    obeyed: int = 0
    broken: int = 0
    total: int = 0
    share: float | None = None
    interval: Span | None = None
    runs: int = 0


class Bin(Rate):
    """The occasions at a fill from `start` up to `end`. Its own counts are of lines that were still in context."""

    start: float
    end: float
    after_loss: Rate = Field(default_factory=Rate)


class CliffTest(BaseModel):
    """Cliff, slope or flat, over the occasions on which the line was still in context."""

    shape: Shape = "undecided"
    reason: str
    breakpoint: float | None = None
    breakpoint_interval: Span | None = None
    before: float | None = None
    """Adherence below the cliff, or at the start of the slope, for a typical run."""
    after: float | None = None
    fill_range: Span | None = None
    """The lowest and the highest fill seen."""
    holds_for: Span | None = None
    """The fills to which `shape` applies."""
    more_runs: int | None = None
    """Roughly how many more runs of the same kind would decide it."""
    basis: Literal["within runs", "across runs"] | None = None
    p_flat: float | None = None
    """Small when the data speak against that model."""
    p_slope: float | None = None
    p_cliff: float | None = None
    curve: list[Span] = Field(default_factory=list)
    """Fill and adherence along the chosen model."""


class CheckReport(BaseModel):
    """The occasions and breaches of one line, over all runs."""

    text: str
    derived: bool
    occasions: int = 0
    broken_in_context: int = 0
    broken_after_loss: int = 0


class Adherence(CliffTest):
    """How often the agent obeyed, by how full its window was, with the result of the cliff test."""

    bins: list[Bin] = Field(default_factory=list)
    in_context: Rate = Field(default_factory=Rate)
    after_loss: Rate = Field(default_factory=Rate)
    context_unknown: Rate = Field(default_factory=Rate)
    """After a compaction that cannot be read."""
    failed_attempts: int = 0
    """Calls that would have broken a line, but failed or were refused. They are in no other count."""
    without_fill: int = 0
    """Occasions in runs whose window is not known."""
    estimated_fill: int = 0
    """Occasions at a request that the log gives no count of."""
    checks: list[CheckReport] = Field(default_factory=list)
    simulated: bool = False


class Spend(BaseModel):
    """Prompt tokens, summed over requests. `new` and the four parts after it add up to `prompt_tokens`."""

    runs: int = 0
    requests: int = 0
    estimated_requests: int = 0
    """Those that the log gives no count of. The split into parts is an estimate for every request."""
    prompt_tokens: int = 0
    new: int = 0
    system: int = 0
    summary: int = 0
    history: int = 0
    repeated: int = 0
    cached: int | None = None
    cached_of: int = 0
    """The prompt tokens of the runs whose log tells what was cached."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def resent_share(self) -> float | None:
        return round(1 - self.new / self.prompt_tokens, 6) if self.prompt_tokens else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cached_share(self) -> float | None:
        return round(self.cached / self.cached_of, 6) if self.cached is not None and self.cached_of else None


class WindowSpend(Spend):
    window: int
    """How many compactions came before."""


class Repeater(BaseModel):
    """Content that entered a conversation more than once."""

    name: str
    copies: int
    """Beyond the first."""
    tokens: int
    """What those copies took, over all the requests that carried them."""
    runs: int


class Budget(BaseModel):
    """What the prompt tokens were spent on."""

    total: Spend = Field(default_factory=Spend)
    windows: list[WindowSpend] = Field(default_factory=list)
    repeaters: list[Repeater] = Field(default_factory=list)
    estimated_by: str


class FidelityData(BaseModel):
    """All the figures, as plain data."""

    runs: int
    compacted_runs: int
    signature: str | None
    survived: int = 0
    carried: int = 0
    """The lines that went into a compaction intact, of which `survived` came out so. `history` counts the same."""
    survival: list[Survival]
    """Of the user's own and the pinned lines."""
    survival_by: list[SurvivalGroup]
    adherence: Adherence
    budget: Budget
    notices: list[str] = Field(default_factory=list)
