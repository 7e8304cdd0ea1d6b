"""The subcommands, grouped by job. `COMMANDS` in `cli/main.py` lists them; each imports its library when it runs."""
