"""Figures over many audits: survival by window, adherence by fill, the cliff test and the token budget."""

from compaction_audit.fidelity.adherence import adherence_of, simulate
from compaction_audit.fidelity.experiment.run import run_experiment
from compaction_audit.fidelity.gather import measure
from compaction_audit.fidelity.measure import Collector
from compaction_audit.fidelity.model import Adherence
from compaction_audit.fidelity.text import Fidelity

__all__ = ["Adherence", "Collector", "Fidelity", "adherence_of", "measure", "run_experiment", "simulate"]
