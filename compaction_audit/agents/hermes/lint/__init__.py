"""Hermes Agent's config.yaml, and the lint rules for it."""
