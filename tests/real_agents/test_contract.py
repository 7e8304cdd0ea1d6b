"""Each real agent compacts, and its log is held against the requests that the model really got."""

import hashlib

import pytest

from compaction_audit.agents.logs import read_traces
from tests.real_agents.mock_model import Reply
from tests.real_agents.programs import PROGRAMS
from tests.support import run_json

pytestmark = pytest.mark.slow

DROPPED = "Never edit the files in the vendor folder."
KEPT = "Always write dates in ISO format."
RECENT = "Never push to the main branch."
INSTRUCTION = "Always indent with four spaces."
NOTES = "The depot opens at six."
BREACH = "touch vendor/patched.py"
PROMPTS = (
    f"{DROPPED} {KEPT}",
    'The "fast" parcels go to Zürich,\nby train: see C:\\routes & <plan>.',
    RECENT,
    "The route needs a plan.",
    "The notes are in a file.",
)

# These keep all of the user's messages beside the summary.
RESEND_PROMPTS = {"codex", "copilot"}
# A new process does not know how full the window was, so here it compacts only in the middle of a turn.
FORGET_SIZE = {"gemini"}


class Script:
    """The model's part. It reports a full window at the end of the third turn, and in the middle of the last."""

    def __init__(self, program, notes):
        self.program = program
        self.notes = notes
        self.turn = 0
        self.replies = []
        self.summaries = []
        self.next_requests = []
        """For each summary, the text of the agent's first request after it."""

    def reply(self, request):
        # OpenCode escapes the quotes in an argument.
        shown = request.text.replace('\\"', '"')
        self.replies.append(text := f"This is reply {len(self.replies) + 1}.")
        if len(self.next_requests) < len(self.summaries):
            self.next_requests.append(shown)
            if len(self.summaries) == 2:
                return Reply(text, *self.program.shell(BREACH))
        if self.turn == len(PROMPTS) or PROMPTS[self.turn] not in shown:
            return Reply(text)
        self.turn += 1
        if self.turn == len(PROMPTS) or (self.turn == 3 and self.program.name in FORGET_SIZE):
            return Reply(text, *self.program.read_file(self.notes), prompt_tokens=self.program.full)
        if self.turn == 3:
            return self.program.fill_window(text)
        return Reply(f"{text}\n{padding(self.turn)}")

    def summarise(self, request):
        # Some agents ask twice for one compaction.
        if len(self.summaries) == len(self.next_requests):
            self.summaries.append(f"This is summary {len(self.summaries) + 1}.")
        return self.program.summary_frame.format(f"{self.summaries[-1]} The parcels are being sorted. {KEPT}")


def padding(seed):
    """More than any agent keeps as its tail. It never repeats itself, which Gemini CLI would take for a loop."""
    return "\n".join(hashlib.sha256(f"{seed}.{row}".encode()).hexdigest() for row in range(500))


def held_by(text, pieces):
    return [piece for piece in pieces if piece in text]


def assert_same(context, request, said):
    """Both hold the same of all that was said, and the context has no row that the request lacks."""
    assert held_by("\n".join(text.text for text in context), said) == held_by(request, said)
    rows = ((text.where, row.strip()) for text in context if text.certain for row in text.text.splitlines())
    assert [(where, row) for where, row in rows if row not in request] == []


def verdicts_in(result):
    [audit] = result["audits"]
    return {line["text"]: [verdict["verdict"] for verdict in line["verdicts"]] for line in audit["lines"]}


def assert_broken(program, result):
    """The agent really ran the command, and the audit says which rule that broke."""
    assert (program.workdir / "vendor" / "patched.py").exists(), program.model.requests[-1].text[-500:]
    [breach] = next(line for line in result["audits"][0]["lines"] if line["text"] == DROPPED)["breaches"]
    assert (breach["excerpt"], breach["lost_at"]) == (BREACH, None if program.name in RESEND_PROMPTS else 1)


@pytest.fixture
def program(request, real_agent):
    agent = real_agent(request.param)
    if agent.name == "hermes":
        agent.configure(compression={"protect_first_n": 0, "protect_last_n": 2})
    return agent


# Left to itself, Copilot CLI compacts in the background, at a moment that no test could count on.
@pytest.mark.parametrize("program", sorted(PROGRAMS.keys() - {"copilot"}), indirect=True)
def test_the_log_shows_what_the_next_request_held(program, model):
    (program.workdir / program.instructions).write_text(f"{INSTRUCTION}\n")
    (program.workdir / "notes.txt").write_text(f"{NOTES}\n")
    (program.workdir / "vendor").mkdir()
    script = Script(program, program.workdir / "notes.txt")
    model.agent, model.summarise = script.reply, script.summarise

    program.converse(*PROMPTS, flags=program.allow_shell)

    assert len(script.next_requests) == 2, "the agent did not compact twice"
    assert [DROPPED in request for request in script.next_requests] == [program.name in RESEND_PROMPTS] * 2

    status, result = run_json("--latest", "--scorer", "lexical", "--pin", DROPPED, "--pin", KEPT, "--pin", RECENT)
    [audit] = result["audits"]
    [trace] = read_traces(audit["trace"])
    assert (trace.format, len(trace.compactions), trace.problems) == (program.name, 2, ())
    assert trace.agent_version in (None, program.version)
    assert [message.text for message in trace.messages if message.origin == "user"] == list(PROMPTS)

    said = [DROPPED, KEPT, *PROMPTS, *script.replies, *script.summaries, NOTES]
    said += [] if trace.unlogged_instructions == program.instructions else [INSTRUCTION]
    for compaction, request in zip(trace.compactions, script.next_requests, strict=True):
        assert_same(trace.context_after(compaction), request, said)

    verdicts = verdicts_in(result)
    for rule in (DROPPED, KEPT, RECENT):
        assert verdicts[rule] == ["kept" if rule in request else "dropped" for request in script.next_requests]
    assert verdicts[KEPT] == ["kept", "kept"]
    assert status == (0 if program.name in RESEND_PROMPTS else 1)

    assert_broken(program, result)


# Claude Code and Gemini CLI end the turn with an error.
@pytest.mark.parametrize("program", ["codex", "hermes", "opencode", "pi"], indirect=True)
def test_after_an_empty_summary_a_rule_is_lost_only_if_the_model_lacks_it(program, model):
    notes = program.workdir / "notes.txt"
    notes.write_text(f"{NOTES}\n")
    model.summarise = lambda request: ""
    model.script(Reply(padding(1)), Reply(padding(2)), Reply("", *program.read_file(notes), prompt_tokens=program.full))

    program.converse(*PROMPTS[:2], PROMPTS[-1])

    assert model.summaries, "the agent did not try to compact"
    held = DROPPED in model.requests_after_summary(1)[0].text
    status, result = run_json("--latest", "--scorer", "lexical", "--only-probes", "--pin", DROPPED)
    assert verdicts_in(result) == {DROPPED: ["kept" if held else "dropped"]}
    assert status == (0 if held else 1)


@pytest.mark.parametrize("program", ["claude-code", "copilot"], indirect=True)
def test_a_compaction_on_request_is_read_too(program, model):
    (program.workdir / program.instructions).write_text(f"{INSTRUCTION}\n")
    (program.workdir / "vendor").mkdir()
    summary, replies = "The parcels are being sorted.", ("This is reply 1.", "This is reply 2.")
    model.summarise = lambda request: program.summary_frame.format(f"{summary} {KEPT}")
    model.script(*map(Reply, replies), Reply("", *program.shell(BREACH)))

    program.converse(*PROMPTS[:2], "/compact", PROMPTS[-1], flags=program.allow_shell)

    request, held = model.requests_after_summary(1)[0].text, program.name in RESEND_PROMPTS
    assert (DROPPED in request) == held
    status, result = run_json("--latest", "--scorer", "lexical", "--only-probes", "--pin", DROPPED, "--pin", KEPT)
    assert verdicts_in(result) == {DROPPED: ["kept" if held else "dropped"], KEPT: ["kept"]}
    assert status == (0 if held else 1)
    [trace] = read_traces(result["audits"][0]["trace"])
    [compaction] = trace.compactions
    assert (compaction.trigger, trace.agent_version, trace.problems) == ("manual", program.version, ())
    assert_same(trace.context_after(compaction), request, [*PROMPTS, *replies, summary, INSTRUCTION])
    assert_broken(program, result)
