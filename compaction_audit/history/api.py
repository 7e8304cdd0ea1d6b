"""An audit that may be stored in a history, and spread over cores or machines."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath
from compaction_audit.run.batch import Batch
from compaction_audit.run.outcome import Result, raise_if_nothing_read
from compaction_audit.run.settings import Options, make_settings


def audit(
    *paths: StrPath,
    db: StrPath | None = None,
    new: bool = False,
    jobs: int | None = 1,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """Audit as `compaction_audit.audit` does, with the flags `--db`, `--new`, `--jobs` and `--scheduler`.

    `jobs=None` takes as many cores as pay. Worker processes import the calling script, so guard the call with
    `if __name__ == "__main__":`.
    """
    with recorded(Batch(paths, make_settings(**options), jobs=jobs, scheduler=scheduler), db, new=new) as result:
        raise_if_nothing_read(result)
        return result


@contextmanager
def recorded(batch: Batch, db: StrPath | None, *, new: bool) -> Iterator[Result]:
    """Run the batch, store it in `db` if there is one, and yield its result.

    Report the result inside the block: its compactions count as seen only when that has worked.
    """
    if db is None:
        if new:
            raise InputError("--new needs a history to tell what is new", hint="add --db FILE")
        batch.finish()
        yield batch.result()
        return
    from compaction_audit.history.database import open_history
    from compaction_audit.history.recorder import Recorder

    file = os.path.realpath(Path(db).expanduser())
    own = (file, f"{file}-journal")
    batch.logs = [log for log in batch.logs if log.folder is None or os.path.realpath(log.path) not in own]
    with open_history(db, create=True) as database:
        batch.recorder = recorder = Recorder(database, batch.settings)
        try:
            batch.finish()
        finally:
            recorder.commit()
        batch.settings = replace(batch.settings, gate=recorder.apply_floor(batch.outcomes(), new=new))
        yield batch.result()
        recorder.mark_reported()
