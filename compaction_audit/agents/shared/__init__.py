"""What the agents are built from: log records, settings files, lint rules and hooks."""
