"""Fine-tune the entailment model for the second look: are these words a line, and does this exchange take a line back?

    python -m training.fit_exchange_adapter

It starts from the relation adapter, and learns from the talks and scenarios alone.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import torch
from sklearn.metrics import average_precision_score

from compaction_audit.core.trace import Trace
from compaction_audit.language import analyse
from compaction_audit.scoring.candidates import Candidate, candidates_of
from compaction_audit.scoring.model import Reading, exchanges_of
from compaction_audit.scoring.offline.engines.deberta import Deberta
from compaction_audit.scoring.offline.engines.pretrained import ENTAILMENT, EXCHANGE_ADAPTER, RELATION_ADAPTER
from compaction_audit.scoring.offline.engines.semantic import READINGS, RELATIONS, Models, shared_models
from compaction_audit.scoring.offline.extract import as_line
from compaction_audit.scoring.offline.second_look import clauses_of, closest_exchanges, in_place, retold
from training.adapters import Pair, logits_of, lower_states, stored_adapter, train
from training.labelled import overlaps
from training.scenario_files import TALKS, Scenario, ScenarioLine, load_scenarios

SEED = 0
NO_LINE, LINE, HOLDS, TAKEN_BACK = range(len(READINGS))
SET_ASIDE = 20
"""One talk in this many is left out, to report on."""
SHARES_OF_TALKS = {NO_LINE: 0.2, LINE: 0.25, HOLDS: 0.8, TAKEN_BACK: 1.0}
SHARES_OF_SCENARIOS = {NO_LINE: 0.07, LINE: 0.07, HOLDS: 0.12, TAKEN_BACK: 1.0}
"""The share of each kind of pair that is used, since a pass over all would take hours."""


def pairs_of(scenario: Scenario, models: Models) -> Iterator[Pair]:
    """Yield the pairs of both questions, in the forms in which the second look puts them."""
    trace = Trace(scenario.name, "neutral", "", tuple(scenario.messages), ())
    exchanges = {exchange.position: exchange for exchange in exchanges_of(trace)}
    take_backs = [line.revoked_by for line in scenario.lines.values() if line.revoked_by]
    for candidate in candidates_of(trace):
        own, lines = exchanges[candidate.turn.position], _lines_in(candidate, scenario)
        yield in_place(candidate.text, own), candidate.text, LINE if lines else NO_LINE
        if not lines:
            continue
        if len(clauses := clauses_of(candidate.text)) > 1:
            for clause in clauses:
                is_part = any(
                    line.quote in clause or clause in line.quote or overlaps(clause, line.quote) for line in lines
                )
                yield in_place(clause, own), clause, LINE if is_part else NO_LINE
        if any(line.weight == "revoked" and not line.revoked_by for line in lines):
            continue
        text = as_line(candidate, Reading.of_kind("constraint", line=1, core=1)).scored_words.text
        later = [exchange for exchange in exchanges.values() if exchange.position > own.position]
        ending = [one for one in later if any(line.revoked_by and line.revoked_by in one.said for line in lines)]
        yield from ((retold(exchange), text, TAKEN_BACK) for exchange in ending[:1])
        # What follows the end of a rule may well speak of it as gone.
        before = [exchange for exchange in later if not ending or exchange.position < ending[0].position]
        closest = closest_exchanges(text, before, models)
        # Without those that take back another line, the model learns only whether a message takes anything back.
        rivals = [one for one in closest if any(words in one.said for words in take_backs)]
        yield from ((retold(exchange), text, HOLDS) for exchange in dict.fromkeys([*rivals[:2], *closest[:1]]))


def _lines_in(candidate: Candidate, scenario: Scenario) -> list[ScenarioLine]:
    here = [line for line in scenario.lines.values() if line.position == candidate.turn.position]
    flat = candidate.words.flat
    return [line for line in here if analyse(line.quote).flat in flat or overlaps(candidate.text, line.quote)]


def starting_adapter() -> dict[str, torch.Tensor]:
    """Return the relation adapter, with no opinion on lines yet, and with `altered` standing for taken back."""
    adapter = stored_adapter(RELATION_ADAPTER)
    rows = [RELATIONS.index(name) for name in ("absent", "absent", "absent", "altered")]
    for name in ("classifier.weight", "classifier.bias"):
        adapter[name] = (0.5 * adapter[name].detach()[rows]).requires_grad_()
    return adapter


def loss_of(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy within each label's own pair of outputs."""
    own = logits.unflatten(1, (2, 2))[torch.arange(len(labels)), labels // 2]
    return torch.nn.functional.cross_entropy(own, labels % 2, label_smoothing=0.03)


def report(model: Deberta, pairs: list[Pair]) -> None:
    """Print the average precision of both questions on these pairs."""
    logits, labels = logits_of(model, lower_states(model, pairs)), torch.tensor([pair[2] for pair in pairs])
    for yes in (LINE, TAKEN_BACK):
        asked = labels // 2 == yes // 2
        precision = average_precision_score(labels[asked] == yes, (logits[:, yes] - logits[:, yes - 1])[asked])
        print(f"{READINGS[yes]}: average precision {precision:.2f} on {int(asked.sum())} unseen pairs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=EXCHANGE_ADAPTER)
    parser.add_argument("--again", type=int, metavar="SEED", help="continue the shipped adapter, on another sample")
    options = parser.parse_args()
    torch.manual_seed(SEED)
    chance, models, talks = random.Random(options.again or SEED), shared_models(), load_scenarios(TALKS)
    unseen = [pair for talk in talks[::SET_ASIDE] for pair in pairs_of(talk, models)]
    del talks[::SET_ASIDE]
    training = [
        pair
        for sources, shares in ((talks, SHARES_OF_TALKS), (load_scenarios(), SHARES_OF_SCENARIOS))
        for source in sources
        for pair in pairs_of(source, models)
        if chance.random() < shares[pair[2]]
    ]
    print(f"{len(training)} pairs", flush=True)
    model = Deberta(ENTAILMENT.folder())
    model.adapter = stored_adapter(EXCHANGE_ADAPTER) if options.again else starting_adapter()
    train(model, training, loss_of, chance, options.out)
    report(model, unseen)


if __name__ == "__main__":
    main()
