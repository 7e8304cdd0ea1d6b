"""Find the secrets in a text: by a vendor's key shape, by their place in an address or a command, or by a label.

Reports quote the user exactly, so hashes, ids, paths and ordinary words are no secrets. A pattern is compiled and
tried only when the text holds one of its cues, which keeps both the import and a large log cheap.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

Span = tuple[int, int]

# Vendors coin keys faster than any list follows, and nearly all are a short prefix before random characters.
_PREFIXED = re.compile(
    r"(?a)(?<![\w-])(?:(?:[a-z][a-z0-9]{1,9}[_.-]|[A-Z]{2,8}[_.-]){1,3}|(?=[\w.-]{60}))"
    r"(?P<tail>(?=[\w.-]{20})[\w-]{16,}+(?:\.[\w-]{16,}+)*+)(?!\.\w)=*+"
)
_PREFIXED_ID = re.compile(
    r"(?i)(?:\w*toolu|msg|req|resp|rs|fc|call|ses|session|prt|chatcmpl|run|job|task|trace|price|pi|sub|evt|user|org|dpl"
    r"|prj|sha\d*|md5|commit|cache|build)[_-]"
)
_LIKE_A_HASH = re.compile(r"(?=[A-Za-z]*\d)(?:[0-9a-z]{32}|[0-9A-Z]{27})")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
# What that and detect-secrets miss: keys without a prefix, and the commonest when cut short.
_OTHER_KEYS = r"""(?ax)(?<![\w-])(?:
    (?:gh[pousr]_|github_pat_|glpat-|AIza|ATATT|AGE-SECRET-KEY-|(?:bot)?\d{8,10}:AA)[\w=-]{20,}
  | (?:x(?:ox[a-z]|app)-|[sr]k_(?:live|test)_|sk-(?:ant|proj|or|live|test)-)[\w-]{10,}
  | (?:hf_|npm_|whsec_|dapi)[^\W_]{28,} | A[KS]IA[A-Z0-9]{16}\b | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*
)"""
# These find what is no secret, or only the start of one. Our own rules cover their ground.
_UNUSED_DETECTORS = ("IPPublicDetector", "PrivateKeyDetector", "BasicAuthDetector", "JwtTokenDetector")
_LONG_WORD = re.compile(r"[\w.:=-]{15,}", re.ASCII)
_MAY_BE_A_KEY = re.compile(r"(?<![\w.:-])[\w.:-]{20,1100}(?![\w.:-])", re.ASCII)
_HASH = re.compile(r"(?<![A-Za-z0-9])[0-9a-f]{4,}(?![A-Za-z0-9]|-us\d)")
_CONSTANT = re.compile(r"[A-Z_]+\d*[A-Z_]*")
_REST_OF_KEY = re.compile(r"[\w-]*", re.ASCII)

# A key that was cut off has no END line.
_PRIVATE_KEY = (
    r"(?P<value>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:\s|\\n)*+(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=(?:\s|\\n)*+-----END)))*+"
    r"(?:(?:\s|\\n)*+-----END [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----)?)"
)

# The lookahead at the start of a label spares trying each of its forms at every letter.
_PASSWORD = (
    r"(?=[pwit])(?:pass(?:word|wd|phrase|code)|wachtwoord|wachtzin|paswoord|(?:inlog|toegangs|wifi)-?code"
    r"|(?<![a-z])(?:pwd|pw|ww)|(?<=[_-])pass"
    r"|(?<![a-z])(?<!must )(?<!should )(?<!to )(?<!tests )pass(?=[\"']? ?[:=]| is ))"
)
_PASSWORD_CUES = (
    *("passw", "passp", "passc", "_pass", "-pass", "pass:", "pass=", "pass :", "pass =", 'pass"', "pass'", "pw", "ww"),
    *("wachtw", "wachtz", "paswoord", "pass is", "inlog", "toegangs", "wifi"),
)
_KEY = (
    r"(?=[stcgaplek])(?:(?!secret\])secret(?:[_ -]?key)?(?:_base)?|token|credentials?|sleutel|geheim|(?<![a-z])auth"
    r"|(?:api|access|private|signing|encryption|licen[cs]e|account|auth)[_ -]?key|(?<=[_-])key)"
)
_BARE_KEY = r"\bkey(?<!primary key)(?<!foreign key)(?<!cache key)(?<!public key)(?<!idempotency key)"
_KEY_CUES = ("secret", "token", "credential", "sleutel", "geheim", "auth", "key")
_CODE = (
    r"(?:\b(?:pin|puk|cvv|cvc|otp|2fa)(?:[ -]?code)?"
    r"|\b(?:alarm|kluis|deur|verificatie|beveiligings|herstel"
    r"|door|safe|verification|security|recovery|backup|access)[ -]?code"
    r"|\bcode (?:van|voor|for|of|to) (?:de|het|the) (?:alarm|kluis|\w*deur|safe|door|lock))"
)
_LABEL_REACH = len("with toegangs-")
"""The most that a match holds before its cue."""
_BECOMES = r"(?:is|was|are|to|becomes|remains|wordt|werd|blijft|luidt|naar)(?: (?:now|still|just|nu|nog|gewoon))?:?"
# "for the staging database is", "van de router:", "was changed to"
_SOME_WORDS = r"(?: [^\s:=,;]{0,40}[^\s:=,;.!?]){0,6}?"
_FAR = rf"{_SOME_WORDS}(?:[:?]\s{{1,3}}| = | {_BECOMES} )"
_NEAR = rf"[\"'`*\]]{{0,3}}(?:(?P<assigned>[ \t]{{0,3}}(?::=|=>|[:=]))[ \t*]{{0,4}}|(?:'s|,| -| {_BECOMES})? \(?|>)"
_VALUE = r"(?P<quote>[\"'`“‘])?(?P<value>(?(quote)[^\s\"'`”’]+|[^\s\"'`,;]+))"
_ENDS_A_VALUE = re.compile(r"&\w+=.*|</.*")

_REFERENCE = re.compile(r"[$<{%\[(*~]|\.{0,2}/\w+[/.]|\w+://|[A-Za-z]:\\|[\w.]+[(\[]|[A-Z]+\d*(?:_[A-Z]*\d*)+$")
_NAME_PART = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[A-Z][a-z]{2,})*\d{0,3}|\d{1,4}|")
_TERM = (
    r"(?i)(?:argon2|sha-?\d|pbkdf2|md5|base64|aes-?\d|utf-?\d|oauth|1password|auth0|ed25519)[\w-]{0,12}"
    r"|v?\d+(?:\.\d+)+\w*|\d+\+?-?(?:bit|char|digit|day|hour|min|sec|teken|dag)\w*|[\w.+-]+@[\w-]+\.[a-z]{2,}"
    r"|[\w/.-]+\.(?:py|[jt]sx?|json|ya?ml|toml|md|txt|env|html|go|rs|sh)(?::\d+)?"
)
# What people say about a password, as opposed to the password itself.
_SAID_OF_ONE = r"""(?x)
    \w+(?:ed|ing|ly|ble|ive|al|ent|ant|ory|ous|less|ful|lijk|baar|ig|isch) | (?:ge|ver|be|on|un|in)\w+
  | \w*(?:correct|secure|valid|safe|right|known|where|thing) | secret|private|public|hidden|written|given|chosen|stolen
  | forgotten|broken|strong|weaker|simple|complex|longer|shorter|better|enough|default|random|unique|temporary|yours
  | theirs|string|number|boolean|integer|password|plaintext|needed|necessary|absent|always|already|itself|wrong|empty
  | blank|reset|there|false|short|admin|hetzelfde|anders|nodig|kwijt|zwak|sterk|prima|privé|nieuw|leeg|fout|goed
  | opgeslagen|aangepast|uitgelekt|wachtwoord|hieronder|hierboven|below|above"""


class _Rule(NamedTuple):
    cues: tuple[str, ...]
    """The text has to hold one of these, in lower case."""
    pattern: str
    """Its group `value` may be a secret."""
    is_secret: Callable[[str, re.Match[str]], object] = lambda _value, _match: True
    is_word: bool = False
    """The value runs to the next space, so the sentence's punctuation may cling to it."""
    at_cue: bool = False
    """Every match opens with a label that holds a cue, so the rest of the text need not be searched."""


def find_secrets(text: str) -> list[Span]:
    """Return where the secrets are, in order and without overlap."""
    folded = text.lower()
    cues = set(filter(folded.__contains__, _CUES))
    spans = [span for rule in _RULES if not cues.isdisjoint(rule.cues) for span in _matches(rule, text, folded)]
    for word in _LONG_WORD.finditer(text):
        spans += ((word.start() + start, word.start() + end) for start, end in _keys_in(word[0]))
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _searcher(rule: _Rule, text: str, folded: str) -> Callable[[int], re.Match[str] | None]:
    """Return a function from an offset to the rule's next match. The offsets must not go back."""
    pattern = re.compile(rule.pattern)
    # Lower case can be longer, and then the cues' offsets are not the text's.
    if not rule.at_cue or len(folded) != len(text):
        return partial(pattern.search, text)
    cues = (found.start() for cue in rule.cues if cue in folded for found in re.finditer(cue, folded))
    starts = iter(sorted({start for cue in cues for start in range(cue - _LABEL_REACH, cue + 2)}))
    return lambda first: next(filter(None, (pattern.match(text, start) for start in starts if start >= first)), None)


def _matches(rule: _Rule, text: str, folded: str) -> Iterator[Span]:
    search, position = _searcher(rule, text, folded), 0
    while match := search(position):
        value, start = match["value"], match.start("value")
        if rule.is_word and not match["quote"]:
            value = _ENDS_A_VALUE.sub("", value).rstrip(".:)]}*?")
        # A harmless value may hold the next label, as in "token: password=...". A long one is not read twice.
        position = match.end() if len(match["value"]) >= 200 or start == match.start() else match.start() + 1
        if value and not _REFERENCE.match(value) and rule.is_secret(value, match):
            yield start, start + len(value)
            position = start + len(value)


@lru_cache(maxsize=4096)
def _keys_in(word: str) -> tuple[Span, ...]:
    """Return where a long word holds a vendor's key."""
    spans = [match.span() for match in re.finditer(_OTHER_KEYS, word)]
    for match in _PREFIXED.finditer(word):
        # In one letter case, only the prefix tells a key from a hash.
        is_like_a_hash = match.start("tail") > match.start() and _LIKE_A_HASH.search(match["tail"])
        if (is_like_a_hash or _is_jumble(match["tail"])) and not _PREFIXED_ID.match(match[0]):
            spans.append(match.span())
    for match in () if spans else _MAY_BE_A_KEY.finditer(word):
        part = match[0].rstrip(".:")
        if _CONSTANT.fullmatch(part) or _PREFIXED_ID.match(part) or not _looks_random(_HASH.sub("", part)):
            continue
        for found in (found for shape in _library_shapes() for found in shape.finditer(part)):
            start = found.start() + found[0].startswith(":")
            if not part[start - 1 : start].isalnum() and (rest := _REST_OF_KEY.match(part, found.end())):
                spans.append((match.start() + start, match.start() + rest.end()))
    return tuple(spans)


@cache
def _library_shapes() -> list[re.Pattern[str]]:
    """Return the key shapes of detect-secrets. Its import takes a tenth of a second, so it waits for a random word."""
    from compaction_audit.core.cache import answer_of

    shapes = answer_of("detect-secrets", f"patterns but {_UNUSED_DETECTORS}", _library_patterns)
    return [re.compile(pattern, flags) for pattern, flags in shapes]


def _library_patterns() -> list[tuple[str, int]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    detectors: list[type] = list(get_mapping_from_secret_type_to_class().values())
    return [
        (shape.pattern, shape.flags)
        for detector in detectors
        if issubclass(detector, RegexBasedDetector) and detector.__name__ not in _UNUSED_DETECTORS
        for shape in detector().denylist
    ]


def _looks_random(value: str) -> bool:
    """Whether a value looks random. Words, numbers and names like `refresh_token_v2` or `config/keys.json` do not."""
    parts = re.findall(r"[A-Za-z0-9]+", value)
    is_name = all(map(_NAME_PART.fullmatch, parts)) and not re.search(r"[a-z]{25}|[A-Z]{25}", value)
    return not is_name and re.search("[A-Za-z]", value) is not None


def _is_jumble(value: str) -> bool:
    """Whether letter case and digits change too often for a name. A hash or a time has only one case."""
    pieces = _SYLLABLE.findall(value)
    is_mixed = min(sum(map(str.isupper, value)), sum(map(str.islower, value))) >= 4
    return is_mixed and sum(map(len, pieces)) < 3.2 * len(pieces) and re.search(r"[^\W_]{12}", value) is not None


def _random_from(length: int) -> Callable[[str, re.Match[str]], bool]:
    return lambda value, _: len(value) >= length and _looks_random(value)


def _is_key(value: str, match: re.Match[str]) -> bool:
    return len(value) >= (12 if match["assigned"] else 16) and _looks_random(value)


def _is_password(value: str, match: re.Match[str]) -> bool:
    """Whether what stands right after a password's label is one."""
    if len(value) < 4 or re.fullmatch(_TERM, value):
        return False
    if match["assigned"] and len(value) >= 6 and (match["quote"] or match["assigned"] == "="):
        return True
    is_stated = match["assigned"] or re.search(
        r" (?:is|to|luidt|wordt)\b", match.string[match.start() : match.start("value")]
    )
    if is_stated and value.isdigit():
        return True
    ends_clause = match["quote"] or re.match(
        r"[.,;]?(?:\n|$)|[.,;] ", match.string[match.start("value") + len(value) :][:3]
    )
    is_plain_one = len(value) >= 6 and re.fullmatch(r"[^\W\d_]+(?:(?:-[^\W\d_]+){3,})?", value)
    return _is_mixed(value, match) or bool(
        is_stated and ends_clause and is_plain_one and not re.fullmatch(_SAID_OF_ONE, value.lower())
    )


def _is_mixed(value: str, _match: re.Match[str]) -> bool:
    """Whether it mixes letters with digits or signs, as passwords do and words do not."""
    is_mixed = re.search(r"[^\W\d]", value) and re.search(r"\d|[!@#$%^&+].", value)
    return len(value) >= 6 and bool(is_mixed) and not re.fullmatch(_TERM, value)


def _is_strong(value: str, _match: re.Match[str]) -> bool:
    """Whether it has both letter cases, a digit and a sign. `Issue#12`, `Web3Auth!` and an escaped address pass."""
    has_all = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", r"\d", "[!@#$%^&]"))
    return has_all and not re.fullmatch(r"[A-Za-z_-]+[#@]v?\d+|(?:[A-Z][a-z]+\d?)+!|.*%2F.*", value)


def _is_card_number(value: str, _match: re.Match[str]) -> bool:
    digits = [int(digit) for digit in reversed(value) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


_RULES = (
    _Rule(("private key",), _PRIVATE_KEY),
    # Branches and packages start with "sk-" too.
    _Rule(("sk-",), r"(?a)(?<![\w-])(?P<value>sk-[\w-]{16,})", _random_from(0)),
    # Addresses
    _Rule(("://",), r"://[^\s/:@]{0,100}:(?P<value>[^\s/]{1,200})@"),
    _Rule(("://",), r"://(?P<value>[\w-]{20,200})(?::[^\s/]{0,30})?@", _random_from(20)),
    _Rule(
        ("hook",),
        r"(?:\b(?:hooks?|webhook)\.[\w.]{3,40}/\w+|discord(?:app)?\.com/api/webhooks)/(?P<value>[\w/@-]{12,})",
    ),
    _Rule(
        ("?", "&"),
        r"(?i)[?&](?:key|app_?id|code|sig|[\w-]{0,10}signature|jwt|session_?id|sid)=(?P<value>[\w%+/=.~-]+)",
        _random_from(12),
    ),
    # Headers
    _Rule(
        ("bearer", "authorization"),
        r"(?i)(?:\bbearer +|authorization[\"']?: *[\"']?(?:[a-z-]{3,12} +)?)(?P<value>[\w.~+/:-]{7,}[\w~+/-]=*)",
        _random_from(12),
    ),
    _Rule(
        ("cookie",),
        r"(?i)cookie[\"']?:? +[\"']?(?P<value>[\w.-]+=[^\s;\"']+(?:; ?[\w.-]+=[^\s;\"']+)*)",
        _random_from(16),
    ),
    # Commands
    _Rule(
        ("curl", "wget"), r"(?:curl|wget)\b[^\n]{0,300}? (?:-u ?|--user[ =])[\"']?[^\s:]{1,100}:(?P<value>[^\s\"'`]+)"
    ),
    _Rule(("mysql", "mariadb"), r"(?:mysql|mariadb)\w*(?: [^\n]{0,200}?)? -p[\"']?(?P<value>[^\s\"'`]{4,})"),
    _Rule(
        ("sshpass", "login", "redis-cli"),
        r"(?:(?:sshpass|(?:docker|podman|az) login)(?: [^\n]{0,200}?)? -p"
        r"|redis-cli(?: [^\n]{0,200}?)? -a) [\"']?(?P<value>[^\s\"'`]+)",
    ),
    _Rule(("identified by",), r"(?i)identified by [\"'](?P<value>[^\"'\n]+)"),
    # Labels
    _Rule(_PASSWORD_CUES, rf"(?i){_PASSWORD}{_NEAR}{_VALUE}", _is_password, is_word=True, at_cue=True),
    _Rule(
        _PASSWORD_CUES,
        rf"(?i){_PASSWORD}{_FAR}(?=\S{{0,64}}[\d!@#$%^&+]){_VALUE}",
        _is_mixed,
        is_word=True,
        at_cue=True,
    ),
    _Rule(
        _PASSWORD_CUES,
        rf"(?i)(?:{_PASSWORD}[\"']?(?: ?[:=] ?| is )|(?:with|met) {_PASSWORD} )"
        r"[\"'“‘](?P<value>\w[^\"'”’\n]{5,100})[\"'”’]",
        lambda value, _: not re.search(r"(?i)pass|wachtwoord", value) and not re.fullmatch(_TERM, value),
        at_cue=True,
    ),
    _Rule(
        _PASSWORD_CUES,
        rf"(?i)(?<![^\s\"'`“‘])(?P<value>[^\s\"'`“”‘’]{{6,64}}+)[\"'`”’]?"
        rf" (?:as|als|is) (?:(?:the|my|our|het|mijn|ons) (?:\w+ )?)?{_PASSWORD}\b(?!-)",
        _is_mixed,
    ),
    _Rule(
        ("login", "log in", "inlog", "credential", "creds"),
        rf"(?i)(?:log ?in|inlog\w*|credentials|creds){_SOME_WORDS}:? [\w.@-]{{2,60}}(?: ?/ ?|:)(?!//){_VALUE}",
        lambda value, match: _is_mixed(value, match) and "/" not in value,
        is_word=True,
    ),
    # A word with all that password rules ask for needs only the subject near it.
    _Rule(
        ("pass", "wachtw", "secret", "geheim", "login", "log in", "sign in", "inlog", "account"),
        r"(?<![^\s\"'`:=])(?=[\w*+-]{0,39}+[!@#$%^&])(?=[^\W_])(?P<value>[\w!@#$%^&*+-]{8,40}+)(?![/(\[=]|[.:]\w)",
        _is_strong,
    ),
    _Rule(
        ("secret=", "token=", "key="), r"\b[A-Z_]{0,40}(?:SECRET|TOKEN|(?:API|SECRET)_KEY)=(?P<value>\w[\w+/=-]{7,})"
    ),
    _Rule(_KEY_CUES, rf"(?i){_KEY}{_NEAR}{_VALUE}", _is_key, is_word=True, at_cue=True),
    _Rule(
        _KEY_CUES,
        rf"(?i)(?:{_KEY}{_FAR}|{_BARE_KEY}(?: {_BECOMES} |: ?|=))(?=\S{{20}}){_VALUE}",
        lambda value, _: (
            len(value) >= 20
            and _looks_random(value)
            and "/" not in value.strip("/")[:8]
            and not re.fullmatch(_TERM, value)
        ),
        is_word=True,
        at_cue=True,
    ),
    _Rule(
        ("pin", "puk", "cv", "otp", "2fa", "code"),
        rf"(?i)\b(?=[pco2akdvbhsr])(?:{_CODE}"
        rf"(?:(?: (?:for|of|van|voor){_SOME_WORDS})?(?: (?:is|was|wordt|luidt):? | ?[:=] ?))"
        r"|(?:(?-i:\bPIN)|\bpincode|\bcv[vc]) )"
        r"(?P<value>\d{4,12}(?:-\d{4})*|(?<=cv[vc] )\d{3}|(?<=cv[vc]: )\d{3}|(?<=cv[vc] is )\d{3})(?![.,-]?\w)",
    ),
    _Rule(
        ("phrase", "mnemonic", "herstelzin"),
        r"(?i)(?:(?:seed|recovery) phrase|mnemonic|herstelzin)(?: is:?|:) [\"']?"
        r"(?P<value>[a-z]{3,8}(?: [a-z]{3,8}){11,23})\b",
    ),
    _Rule(
        ("card", "kaart", "visa", "amex"),
        r"(?<![\w-])(?<!\d )(?P<value>[2-6]\d{3}(?:[ -]?\d){11,12})(?![\w-]| \d)",
        _is_card_number,
    ),
)
_CUES = frozenset(cue for rule in _RULES for cue in rule.cues)
