"""Claude Code: settings.json and settings.local.json."""
