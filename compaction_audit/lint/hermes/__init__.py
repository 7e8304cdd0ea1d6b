"""Hermes Agent: config.yaml, and the home around it."""
