"""The output formats of an audit.

To add one, write a module here with a function from `RunData` to text, and give it a row in `FORMATS`. `--format`
reads that table. `findings.py`, `digest.py`, `overview.py` and `steps.py` work out what the formats have to say.
"""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compaction_audit.run.data import RunData

FORMATS: dict[str, tuple[str, tuple[str, ...]]] = {
    "text": ("text:render_text", ("everything", "color", "width")),
    "json": ("json:render_json", ()),
    "markdown": ("markdown:render_markdown", ("everything",)),
    "junit": ("ci:render_junit", ()),
    "sarif": ("ci:render_sarif", ()),
}
"""Each format with its `module:function`, and the options of `render` that this takes. The first is the default."""


def render(result: RunData, name: str, *, everything: bool, color: bool, width: int) -> str:
    """Return the result in the format of this name, whose module is imported only now."""
    function, takes = FORMATS[name]
    options = {"everything": everything, "color": color, "width": width}
    text: str = pkgutil.resolve_name(f"{__name__}.{function}")(result, **{key: options[key] for key in takes})
    return text
