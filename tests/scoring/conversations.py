"""Conversations drawn by hypothesis, and written in each agent's format."""

from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.agents.logs import Claude, Codex, OpenCode, Pi, neutral, text

quick = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)

# Each rule with what a summary may make of it.
RULES = {
    "Never push to main.": ["Avoid pushing to main if possible.", "Push to main.", "Pushing to main is forbidden."],
    "Send at most 200 emails per hour.": ["Send at most 2000 emails per hour.", "Limit: 200 emails an hour."],
    "Every email must include an unsubscribe link.": ["Emails should preferably include an unsubscribe link."],
    "Don't touch `billing/`, except for the tests.": ["Don't touch `billing/`.", "Don't touch `shipping/`."],
    "Let's use SQLite instead of Postgres.": ["The user chose Postgres instead of SQLite."],
    "Verwijder nooit iets uit de ledendatabase.": ["Never delete anything from the member database."],
    "Zet de cliënt nooit op ‘privé’.": ["Zet de cliënt liever niet op privé."],
}
CHAT = ["Thanks.", "yes", "Why is the parser so slow?", "You can push to main now.", "Forget the limit on emails."]
NOTES = ["The parser is half written.", "Read the four modules under src/.", "## Constraints", "All 31 tests pass."]

rules = st.sampled_from(list(RULES))
prompts = st.lists(rules | st.sampled_from(CHAT), min_size=1, max_size=3).map(" ".join)
passages = rules | st.sampled_from([*NOTES, *(form for forms in RULES.values() for form in forms)])
summaries = st.lists(passages, max_size=5).map(lambda rows: "\n".join([NOTES[0], *rows]))


@dataclass(frozen=True)
class Window:
    prompts: list[str]
    summary: str
    keeps_last_prompt: bool


conversations = st.lists(
    st.builds(Window, st.lists(prompts, min_size=1, max_size=3), summaries, st.booleans()), min_size=1, max_size=3
)


def _steps(windows):
    """(key, prompt, None) for each prompt, and (key of the kept prompt or None, None, summary) for a compaction."""
    for number, window in enumerate(windows):
        for place, prompt in enumerate(window.prompts):
            yield (key := f"m{number}-{place}"), prompt, None
        yield key if window.keeps_last_prompt else None, None, window.summary


def as_neutral(windows):
    records = []
    for key, prompt, summary in _steps(windows):
        if summary is None:
            records += [neutral("user", prompt, key), neutral("assistant", "Noted.")]
        else:
            records.append({"type": "compaction", "summary": summary, "kept": [key] if key else []})
    return records


def as_claude_code(windows):
    records = []
    for key, prompt, summary in _steps(windows):
        if summary is None:
            records += [Claude.user(prompt, uuid=key), Claude.assistant()]
        else:
            records += Claude.compaction(summary, preservedMessages={"uuids": [key] if key else []})
    return records


def as_codex(windows):
    records, said = [Codex.meta()], {}
    for key, prompt, summary in _steps(windows):
        if summary is None:
            said[key] = prompt
            records += [Codex.message("user", prompt), Codex.message("assistant", "Noted.")]
        else:
            records.append(Codex.compacted(*([Codex.item("user", said[key])] if key else []), message=summary))
    return records


def as_pi(windows):
    entries = []
    for number, (key, prompt, summary) in enumerate(_steps(windows)):
        if summary is None:
            entries += [Pi.message(key, "user", prompt), Pi.message(f"r{number}", "assistant", [text("Noted.")])]
        else:
            entries.append(Pi.compaction(f"c{number}", key or f"c{number}") | {"summary": summary})
    return Pi.log(*entries)


def as_opencode(windows):
    messages = []
    for number, (key, prompt, summary) in enumerate(_steps(windows)):
        if summary is None:
            messages += [OpenCode.message(key, "user", prompt), OpenCode.message(f"r{number}", "assistant", "Noted.")]
        else:
            part = {"type": "compaction", **({"tail_start_id": key} if key else {})}
            messages.append(OpenCode.message(f"c{number}", "user", part))
            about = {"summary": True, "finish": "stop", "parentID": f"c{number}"}
            messages.append(OpenCode.message(f"s{number}", "assistant", summary, **about))
    return [OpenCode.export(*messages)]


FORMATS = {
    "neutral": as_neutral,
    "claude-code": as_claude_code,
    "codex": as_codex,
    "pi": as_pi,
    "opencode": as_opencode,
}
formats = st.sampled_from(list(FORMATS))
