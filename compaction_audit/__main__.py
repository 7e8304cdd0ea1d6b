"""The entry point. A hook runs before every tool call, so it is answered without loading the command line."""

from __future__ import annotations

import atexit
import gc
import sys

from compaction_audit.agents.registry import AGENTS, load_agent


def main() -> None:
    # Else Python searches every object for cycles on its way out, which is a tenth of a short run.
    atexit.register(gc.freeze)
    words = sys.argv[1:]
    if len(words) > 1 and words[0] == "hook" and words[1] in AGENTS and load_agent(words[1]).hook_help:
        from compaction_audit.agents.shared.hooks import HookOptions
        from compaction_audit.repair.hook import run_hook

        if (options := HookOptions.from_flags(words[2:])) is not None:
            run_hook(words[1], options)
            return
    from compaction_audit.cli.main import main as command_line

    command_line(prog_name="audit-compaction")


if __name__ == "__main__":
    main()
