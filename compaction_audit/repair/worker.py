"""The process that reads a log for a hook: a job on standard input, and the reply on the last row of its output."""

from __future__ import annotations

import json
import math
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.hooks import Event, HookOptions
from compaction_audit.core.errors import InputError
from compaction_audit.repair.pins import Pin
from compaction_audit.repair.runs import describe

if TYPE_CHECKING:
    from compaction_audit.core.trace import Trace


def work(agent: str, event: Event, options: HookOptions, pins: Sequence[Pin]) -> dict[str, Any]:
    """Return the `answer` and a `note` for the log, or the `problem`."""
    hook = load_agent(agent).hook()
    moment = hook.moment(event) or "after"

    def make_block(trace: Trace, options: HookOptions) -> tuple[str, str]:
        # Imported here, so that a broken installation is logged like any other failure.
        from compaction_audit.repair.choose import block_for

        block = block_for(trace, options, pins, moment, event.get("cwd"))
        verb = "lines for the summariser" if moment == "before" else "lines delivered"
        outcome = f"{verb}: {len(block.quotes):,}" if block.text else "no block: no line is due"
        left_out = f", left out for lack of room: {len(block.left_out):,}" if block.left_out else ""
        return block.text, f"session {trace.session}: {outcome}{left_out}"

    try:
        answer, note = hook.answer(event, options, make_block)
    except Exception as error:
        # Before its first prompt, a conversation may have no log.
        return {} if moment == "turn" and isinstance(error, InputError) else {"problem": describe(error)}
    return {"answer": answer, "note": note}


def main() -> None:
    job = json.load(sys.stdin)
    options = HookOptions(*job["options"])
    if sys.platform != "win32":
        signal.alarm(math.ceil(options.seconds) + 1)  # The agent may kill the hook before the hook can kill us.
    print("\n" + json.dumps(work(job["agent"], job["event"], options, [Pin(*pin) for pin in job["pins"]])))


if __name__ == "__main__":
    main()
