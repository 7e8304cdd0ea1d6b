"""The read-only jobs on a Hermes home: memory, the prepared-compaction counter and snapshots."""
