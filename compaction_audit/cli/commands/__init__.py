"""One module a subcommand. Each defines `command`, and imports what it needs only when it runs."""
