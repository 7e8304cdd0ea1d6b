"""`download`: fetch the pretrained models ahead of their first use."""

from __future__ import annotations

import click

from compaction_audit.cli.options import emit


@click.command("download")
def command() -> None:
    """Fetch the two models now, for use without a network.

    An audit fetches them by itself when it first needs one. This checks the files and prints their folders. For
    another machine, copy the folder that HF_HOME names, and set HF_HOME there too.

    \b
    Example:
      HF_HOME=models audit-compaction download
    """
    from compaction_audit.scoring.offline.engines.pretrained import MODELS

    for model in MODELS:
        emit(str(model.folder()))
