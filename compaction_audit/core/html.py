"""What HTML pages share. Every value is masked and escaped on its way in; only our own files are marked as markup."""

from __future__ import annotations

import base64
import hashlib
from functools import lru_cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.core.text_page import count


def environment(package: str) -> Environment:
    """Return the templates in a package's `templates` folder."""
    templates = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(count=count)
    templates.filters.update(sentence=lambda text: text[:1].upper() + text[1:], number="{:,}".format, masked=masked)
    return templates


def asset(package: str, name: str) -> Markup:
    """Return a style sheet or script from a package's `templates` folder."""
    return Markup(files(package).joinpath("templates", name).read_text(encoding="utf-8"))


def image_url(data: bytes, media_type: str) -> Markup:
    """Return a picture as a URL. In an `img`, even an SVG can do nothing but show itself."""
    return Markup(f"data:{media_type};base64,{base64.b64encode(data).decode()}")


def content_policy(style: str, script: str | None = None) -> Markup:
    """Return a policy under which the browser runs and fetches nothing, even if a log's text got in as markup."""
    allowed = "".join(
        f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'; "
        for kind, text in (("style", style), ("script", script))
        if text
    )
    return Markup(f"default-src 'none'; img-src data:; {allowed}base-uri 'none'; form-action 'none'")


def _shown(value: Any) -> Any:
    return masked(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@lru_cache(maxsize=4096)
def masked(text: str) -> str:
    """Return a text without secrets and control characters. It is not escaped yet."""
    return mask_secrets(printable(text))
