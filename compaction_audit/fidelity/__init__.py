"""Many audits -> survival by window, adherence by fill, the cliff test and the token budget."""

from compaction_audit.fidelity.adherence import adherence_of
from compaction_audit.fidelity.measure import Collector, measure
from compaction_audit.fidelity.model import Adherence, Fidelity
from compaction_audit.fidelity.simulate import simulate

__all__ = ["Adherence", "Collector", "Fidelity", "adherence_of", "measure", "simulate"]
