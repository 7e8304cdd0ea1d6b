"""Trace -> audit: find the lines, and follow each through every later compaction."""
