"""The command with faults that a session's id sets off. Worker processes import this file too, and Dask preloads it.

The files that steer it, and the journal of who did what, lie in the folder above the log's.
"""

import os
import signal
import time
from pathlib import Path

from compaction_audit.cli.main import main
from compaction_audit.history import recorder
from compaction_audit.run import runner
from compaction_audit.scoring.offline.engines.pretrained import Pretrained

_assess, _folder = runner.assess, Pretrained.folder
_journal = None


def note(event):
    with _journal.open("a") as journal:
        journal.write(f"{os.getpid()} {event}\n")


def assess(trace, *args, **options):
    global _journal
    place, session = Path(trace.path).absolute().parents[1], trace.session
    _journal = place / "journal"
    note(session)
    if session == "kills" or (session == "kills-once" and _journal.read_text().count(session) == 1):
        os.kill(os.getpid(), signal.SIGKILL)
    if session == "crashes":
        raise ZeroDivisionError(trace.messages[0].text)
    while session.startswith("waits") and not (place / "go").exists():
        time.sleep(0.02)
    while session.startswith("meets") and len({line.split()[0] for line in _journal.read_text().splitlines()}) < 2:
        time.sleep(0.02)
    return _assess(trace, *args, **options)


def folder(model):
    note(f"loads:{model.name}")
    return _folder(model)


runner.assess, Pretrained.folder = assess, folder
recorder.COMMIT_SECONDS = 0

if __name__ == "__main__":
    main()
