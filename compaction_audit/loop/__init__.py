"""The goal loop: an agent improves a product round by round, and cannot fool itself."""

import os

from compaction_audit.errors import InputError

if os.name == "nt":
    raise InputError("the goal loop needs a POSIX shell and process groups", hint="on Windows, run it in WSL")

from compaction_audit.loop.controller import run
from compaction_audit.loop.direction import calibrate, decide, init, status
from compaction_audit.loop.harness import HarnessScore, score_log
from compaction_audit.loop.standing import Status

__all__ = ["HarnessScore", "Status", "calibrate", "decide", "init", "run", "score_log", "status"]
