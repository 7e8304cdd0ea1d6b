"""Scripts that fit the weights in `compaction_audit/models/weights`."""
