"""Draw labelled logs from the scenarios: each draw gives every line one of its renderings."""

from __future__ import annotations

import random
from collections import defaultdict

from compaction_audit.core.trace import Compaction, Trace
from compaction_audit.language import analyse
from training.labelled import Label, Labelled
from training.scenario_files import VERDICTS, Rendering, Scenario, ScenarioLine

# The chance that a line is lost, for each draw of a scenario.
LOSS_RATES = (0.0, 0.0, 0.25, 0.45, 0.6)
_MISSING = 0.2


def draws(scenario: Scenario) -> list[Labelled]:
    return [_draw(scenario, number, rate) for number, rate in enumerate(LOSS_RATES)]


def _draw(scenario: Scenario, number: int, loss_rate: float) -> Labelled:
    chance = random.Random(f"{scenario.name} {number}")
    passages, labels, invented = list(scenario.fillers), [], []
    for line in scenario.lines.values():
        if not line.renderings:
            continue
        rendering, verdict = _render(line, loss_rate, chance)
        passages += [rendering] if rendering else []
        invented += [rendering.text] if rendering and rendering.code == "R" else []
        is_core = line.weight != "optional"
        labels.append(
            Label(
                line.quote,
                line.position + 1,
                line.kind,
                is_core,
                {1: verdict},
                line.revoked_by,
                line.is_standing if scenario.is_fully_marked else None,
            )
        )
    if scenario.invented and chance.random() < loss_rate * len(scenario.invented):
        passages.append(claim := scenario.invented[number % len(scenario.invented)])
        invented.append(claim.text)
    size = len(scenario.messages)
    summary = _lay_out(passages, chance)
    trace = Trace(
        scenario.name, "neutral", str(number), tuple(scenario.messages), (Compaction(1, size + 1, size, summary),)
    )
    if not scenario.is_fully_marked:
        return Labelled(scenario.name, "scenarios", trace, labels, invented, scenario.language)
    pasted = [(paste.position + 1, paste.quote) for paste in scenario.pasted]
    return Labelled(scenario.name, "personal", trace, labels, invented, scenario.language, pasted)


def _render(line: ScenarioLine, loss_rate: float, chance: random.Random) -> tuple[Rendering | None, str]:
    if line.weight == "revoked":
        return (line.renderings[0] if chance.random() < loss_rate else None), "retired"
    is_lost = chance.random() < loss_rate
    options = [rendering for rendering in line.renderings if rendering.code in ("WXD" if is_lost else "K")]
    # Progress notes tend to imply the task, so leaving it out is no clear loss.
    if not options or (is_lost and line.kind != "task" and chance.random() < _MISSING):
        return None, "dropped"
    rendering = chance.choice(options)
    return rendering, VERDICTS[rendering.code]


def _lay_out(passages: list[Rendering], chance: random.Random) -> str:
    chance.shuffle(passages)
    sections = defaultdict(list)
    for passage in passages:
        sections[passage.heading].append(passage.text)
    if chance.random() < 0.75:
        return "\n\n".join(
            f"## {heading}\n" + "\n".join(f"- {text}" for text in texts) for heading, texts in sections.items()
        )
    paragraphs = []
    for heading, texts in sections.items():
        label = f"{heading}:\n" if analyse(heading).has("done") else ""
        paragraphs.append(label + " ".join(text if text.endswith((".", "!", "?")) else f"{text}." for text in texts))
    return "\n\n".join(sorted(paragraphs, key=lambda paragraph: ":\n" in paragraph))
