"""Codex: config.toml."""
