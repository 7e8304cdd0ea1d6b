"""The rules for Hermes. Each file holds one topic."""

from compaction_audit.lint.hermes.rules import failure, features, kept, per_model, storage, threshold, windows
from compaction_audit.lint.rule import rules_in

RULES = rules_in(failure, threshold, per_model, windows, kept, features, storage)
