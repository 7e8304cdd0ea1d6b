"""Find the rules that an AI agent lost when it compacted its context."""
