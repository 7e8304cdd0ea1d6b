"""Codex CLI rollouts."""

from compaction_audit.readers.codex.rollout import read, recognises

__all__ = ["read", "recognises"]
