"""Line + context -> verdict, confidence and evidence."""

from compaction_audit.models.scorer import Scorer, load_scorer

__all__ = ["Scorer", "load_scorer"]
