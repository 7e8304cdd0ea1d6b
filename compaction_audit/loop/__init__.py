"""The goal loop: an agent improves a product round by round, and cannot fool itself."""

import os

from compaction_audit.core.errors import InputError

if os.name == "nt":
    raise InputError("the goal loop needs a POSIX shell and process groups", hint="on Windows, run it in WSL")

from compaction_audit.loop.controller import dry_run, run
from compaction_audit.loop.direction import accept, calibrate, decide, init, reject, status
from compaction_audit.loop.harness import HarnessScore, score_log
from compaction_audit.loop.page import status_page
from compaction_audit.loop.standing import Status

__all__ = [
    "HarnessScore",
    "Status",
    "accept",
    "calibrate",
    "decide",
    "dry_run",
    "init",
    "reject",
    "run",
    "score_log",
    "status",
    "status_page",
]
