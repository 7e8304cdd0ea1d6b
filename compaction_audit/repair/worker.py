"""The process that does a hook's work: a job on standard input, the answer and a note for the log on its last row."""

from __future__ import annotations

import importlib
import json
import math
import signal
import sys
from typing import Any

from compaction_audit.repair.hook import describe
from compaction_audit.repair.options import HookOptions


def work(agent: str, event: dict[str, Any], options: HookOptions) -> dict[str, str]:
    try:
        # Imported here, so that a broken installation is logged like any other failure.
        module = importlib.import_module(
            f"compaction_audit.repair.{'hermes' if agent == 'hermes' else 'session_start'}"
        )
        answer, note = module.answer(event, options)
    except Exception as error:
        return {"answer": "", "note": f"no block: {describe(error)}"}
    return {"answer": "" if answer is None else json.dumps(answer, ensure_ascii=False), "note": note}


def main() -> None:
    job = json.load(sys.stdin)
    options = HookOptions(**job["options"])
    if sys.platform != "win32":
        signal.alarm(math.ceil(options.seconds) + 1)  # The agent may kill the hook before the hook can kill us.
    print("\n" + json.dumps(work(job["agent"], job["event"], options)))


if __name__ == "__main__":
    main()
