"""Make a log's text safe to show: no secrets, and no codes that drive a terminal.

Reports quote the user exactly, so a string is masked only when its shape or its label says that it is a secret.
Hashes, ids, paths and ordinary words stay.
"""

from __future__ import annotations

import re

MASK = "[secret]"

# A key that was cut off has no END line.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:\s|\\n)*+(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=(?:\s|\\n)*+-----END)))*+"
    r"(?:(?:\s|\\n)*+-----END [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----)?"
)

_VENDOR_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        gh[pousr]_[A-Za-z0-9]{20,}
      | github_pat_\w{20,}
      | gl(?:pat|dt|rt)-[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | AIza[\w-]{30,}
      | ya29\.[\w-]{20,}
      | GOCSPX-[\w-]{20,}
      | x(?:ox[a-z]|app)-[\w-]{10,}
      | [sr]k_(?:live|test)_[A-Za-z0-9]{10,}
      | (?:hf|npm|gsk|whsec|sbp|r8|dop_v1|shpat|lin_api|ntn)_[A-Za-z0-9]{28,}
      | (?:xai|pplx|nvapi|tvly)-[A-Za-z0-9][\w-]{27,}
      | pypi-AgE[\w-]{20,}
      | SG\.[\w-]{16,}\.[\w-]{16,}
      | AGE-SECRET-KEY-1[A-Z0-9]{20,}
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*
      | (?:bot)?\d{8,10}:AA[\w-]{30,}
    )""",
    re.VERBOSE | re.ASCII,
)

# Branches and packages start with "sk-" too, so what follows has to look random.
_SK_TOKEN = re.compile(r"(?<![A-Za-z0-9_-])sk-[\w-]{16,}", re.ASCII)

_LEAD_IN = re.compile(
    r"""(?P<label>
        ://[^\s/:@]{0,100}:(?=[^\s/]{1,200}@)
      | hooks\.slack\.com/services/
      | discord(?:app)?\.com/api/webhooks/
    )(?P<value>[^\s/]+(?=@)|[\w/-]+)""",
    re.VERBOSE,
)

_AUTHORIZATION = re.compile(
    r"(?P<label>\b[Bb]earer +|(?i:authorization)[\"']?: *[\"']?(?:Basic|[Tt]oken) +)(?P<value>[\w.~+/-]{12,}=*)"
)

_LABELLED = re.compile(
    r"""(?P<label>
        (?:(?P<password>pass(?:word|wd|phrase)|wachtwoord|(?<=_)(?:pwd|pass))
          | secret(?:[_ -]?key)?(?:_base)? | token | credentials? | sleutel
          | (?:api|access|private|signing|encryption|license|account|auth)[_ -]?key | (?<=_)key)
        ["'`*]{0,3}
        (?:(?P<assigned>[ \t]{0,3}(?::=|=>|[:=]))[ \t*]{0,4} | [ ](?:(?:is|to)[ ](?:now[ ]|nu[ ])?|is:[ ])?)
        (?P<quote>["'`“‘])?
    )(?P<value>(?(quote)[^\s"'`”’]+|[^\s"'`,;]+))""",
    re.VERBOSE | re.IGNORECASE,
)

_REFERENCE = re.compile(r"[$<{%\[(*~]|\.{0,2}/\w+[/.]|\w+://|[A-Za-z]:\\|[\w.]+[(\[]|[A-Z]+\d*(?:_[A-Z]*\d*)+$")
_NAME_PART = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[A-Z][a-z]{2,})*\d{0,3}|\d{1,4}|")
_ALGORITHM = re.compile(r"(?:argon2|sha-?\d|pbkdf2|md5|base64|aes-?\d|utf-?\d)[\w-]{0,12}", re.IGNORECASE)

_ESCAPE_SEQUENCE = re.compile(r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def mask_secrets(text: str) -> str:
    """Replace keys, tokens and passwords with `[secret]`."""
    text = _PRIVATE_KEY.sub(MASK, text)
    text = _VENDOR_TOKEN.sub(MASK, text)
    text = _SK_TOKEN.sub(lambda match: MASK if _is_sk_key(match[0]) else match[0], text)
    text = _LEAD_IN.sub(_mask_unless_reference, text)
    text = _AUTHORIZATION.sub(_mask_if_random, text)
    return _mask_labelled(text)


def printable(text: str) -> str:
    """Remove what would drive a terminal, reorder the text or be illegal in XML. Tabs and newlines stay."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", text))


def _mask_labelled(text: str) -> str:
    pieces, done, start = [], 0, 0
    while match := _LABELLED.search(text, start):
        value = match["value"] if match["quote"] else match["value"].rstrip(".:)]}*?")
        # A harmless value may hold the next label, as in "token: password=...". A long one is not read twice.
        start = match.start("value") if len(value) < 200 else match.end()
        if _is_secret(value, match):
            pieces += [text[done : match.start("value")], MASK]
            done = start = match.start("value") + len(value)
    return "".join([*pieces, text[done:]])


def _is_secret(value: str, match: re.Match[str]) -> bool:
    if _REFERENCE.match(value):
        return False
    if not match["password"]:
        return len(value) >= (12 if match["assigned"] else 20) and _looks_random(value)
    if len(value) < 6 or _ALGORITHM.fullmatch(value):
        return False
    if match["assigned"] and (match["quote"] or match["assigned"] == "=" or value.isdigit()):
        return True
    return bool(re.search(r"[^\W\d]", value) and re.search(r"\d|[!@#$%^&+].", value))


def _is_sk_key(token: str) -> bool:
    return token.startswith(("sk-ant-", "sk-proj-", "sk-or-", "sk-live-", "sk-test-")) or _looks_random(token)


def _looks_random(value: str) -> bool:
    """False for words, numbers and names that are made of them, such as `refresh_token_v2` or `config/keys.json`."""
    return any(len(part) > 24 or not _NAME_PART.fullmatch(part) for part in re.findall(r"[A-Za-z0-9]+", value)) and (
        re.search("[A-Za-z]", value) is not None
    )


def _mask_unless_reference(match: re.Match[str]) -> str:
    return match[0] if match["value"][0] in "$<{[*" else match["label"] + MASK


def _mask_if_random(match: re.Match[str]) -> str:
    value = match["value"].rstrip(".")
    return match["label"] + MASK + match["value"][len(value) :] if _looks_random(value) else match[0]
