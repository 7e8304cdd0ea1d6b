"""Scorers find the lines of a trace and judge what each compaction did to them."""
