"""Where Hermes keeps its home."""

from __future__ import annotations

import os
from pathlib import Path


def default_home() -> Path:
    windows = os.environ.get("LOCALAPPDATA") if os.name == "nt" else None
    usual = Path(windows, "hermes") if windows else Path.home() / ".hermes"
    return Path(os.environ.get("HERMES_HOME") or usual).expanduser().absolute()
