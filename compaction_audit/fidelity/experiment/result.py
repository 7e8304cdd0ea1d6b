"""What an experiment found, as JSON and in words, and the setting that follows from it."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from compaction_audit.core.text_page import Page, count, percent
from compaction_audit.fidelity.model import Adherence, FidelityData
from compaction_audit.fidelity.text import Table, add_table, conclusion, sections, tokens

# A model may count a tenth fewer tokens in this traffic than we estimate, and a request passes its trigger by a little.
_MARGIN = 0.15
_TOLERATED_FALL = 0.1
_SETTINGS = {
    "Hermes after 0.19, config.yaml": "compression.threshold_tokens: {}",
    "Claude Code, settings.json": '"autoCompactWindow": {}',
    "Codex, config.toml": "model_auto_compact_token_limit = {}",
}


class Planted(BaseModel):
    """One rule: how often it was obeyed, and how often the model did the same without being told."""

    text: str
    request: str
    obeyed: int
    total: int
    control_obeyed: int
    controls: int


class Trial(BaseModel):
    model: str
    window: int
    planned: int
    rules: list[Planted]
    errors: list[str]
    """Why runs have no answer. Those runs are in no figure."""
    compact_at: int | None
    """The size in tokens at which to compact. None where the result calls for no change, or for none yet."""
    advice: str


class Experiment(FidelityData):
    """The figures of `fidelity`, and what is particular to an experiment. `str()` gives what the command prints."""

    experiment: Trial
    questions: dict[str, int] = Field(default_factory=dict)

    def __str__(self) -> str:
        return render_experiment(self)


def advise(adherence: Adherence, window: int) -> dict[str, Any]:
    """Return `compact_at` and `advice`."""
    before, after, fill = adherence.before or 0, adherence.after or 0, None
    if adherence.breakpoint_interval:
        fill, why = adherence.breakpoint_interval[0], "safely before the cliff"
    elif adherence.shape == "slope" and after < before:
        fill = max(level for level, share in adherence.curve if share >= before - _TOLERATED_FALL)
        why = f"before adherence has fallen by {_TOLERATED_FALL * 100:.0f} points"
    if fill is not None:
        size = max(int(round(fill * (1 - _MARGIN) * window, -2)), 100)
        advice = f"Compact at {size:,} tokens, {percent(size / window)} of the window: {why}."
        return {"compact_at": size, "advice": advice}
    advice = (
        "Keep your setting: compacting sooner would not help this model obey, and every compaction can lose a rule."
    )
    if adherence.shape == "undecided":
        more = "a larger --runs goes on from here" if adherence.more_runs else "see above"
        advice = f"No setting follows from this yet: {more}."
    elif max(before, after) < 0.5:
        advice = "No setting helps: this model breaks these rules more often than not, at any fill."
    return {"compact_at": None, "advice": advice}


def render_experiment(found: Experiment, *, color: bool = False) -> str:
    page, trial = Page(), found.experiment
    sent = f"about {tokens(found.budget.total.prompt_tokens)} tokens"
    page.add(f"{found.runs:,} of {count(trial.planned, 'run')} on {trial.model}, {sent}")
    for error in trial.errors:
        page.add(error, lead="  not scored: ", style="yellow")
    if trial.errors:
        page.add("Run again, it asks only what has no stored answer.", lead="  ")
    if found.runs:
        page.heading("Rules", "a control is the same request without the rule")
        rows = [[one.text, f"{one.obeyed}/{one.total}", f"{one.control_obeyed}/{one.controls}"] for one in trial.rules]
        add_table(page, Table(["rule", "obeyed", "controls that obey"], rows, 46))
        section = next(one for one in sections(found) if one.name == "adherence")
        page.heading(section.title, f"of a window of {trial.window:,} tokens, at 4 characters a token")
        for table in section.tables:
            add_table(page, table)
        page.add(conclusion(found.adherence), lead="  ")
        page.gap()
        page.add(trial.advice, style="bold")
    if trial.compact_at:
        for where, setting in _SETTINGS.items():
            page.add_command(where, setting.format(trial.compact_at), lead="  ")
        page.add("Agents round and limit these: `audit-compaction lint` shows what applies.", lead="  ", style="dim")
    return page.render(color=color)
