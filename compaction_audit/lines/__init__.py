"""Trace -> load-bearing lines."""
