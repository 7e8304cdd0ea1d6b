import pytest

from compaction_audit.agents.logs import read_traces
from compaction_audit.core import limits
from compaction_audit.core.errors import NotALogError
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN, content_digest
from tests.agents.logs import CLOSING, OPENING, RULE, context, read, said, text, write
from tests.agents.logs import Claude as C

REFUSED = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"
OPTIONS = [{"label": "SQLite", "description": "One file"}, {"label": "Redis, cached", "description": "Fast"}]
FORM = {"questions": [{"question": "Which store?", "options": OPTIONS}]}
ASKED = "Which store?\n- SQLite: One file\n- Redis, cached: Fast"


def command(name, arguments=""):
    return f"<command-name>/{name}</command-name>\n<command-message>{name}</command-message>\n<command-args>{arguments}</command-args>"  # noqa: E501


def human(trace):
    return [(message.text, message.channel) for message in trace.messages if message.origin == "user"]


def test_a_boundary_and_its_summary_are_one_compaction(tmp_path):
    trace = read(tmp_path, [C.user(RULE, version="2.1.9"), *C.compaction("Analysis:\nA draft.\nSummary:\nIt.")])
    (compaction,) = trace.compactions
    assert (compaction.at, compaction.position, compaction.trigger, compaction.tokens_before) == (2, 1, "auto", 160000)
    assert compaction.summary == "Analysis:\nA draft.\nSummary:\nIt."
    assert (trace.format, trace.session, trace.unlogged_instructions) == ("claude-code", "s1", "CLAUDE.md")
    assert said(trace) == [RULE]


def test_the_older_framing_goes_and_the_same_words_inside_a_summary_stay(tmp_path):
    body = "Continue the conversation from where we left it, the user wrote.\nThen more."
    framed = (
        "This session is being continued from a previous conversation that ran out of context. "
        f"The conversation is summarized below:\n{body}\n"
        "Please continue the conversation from where we left it off without asking the user any further questions."
    )
    assert read(tmp_path, [C.user(framed, isCompactSummary=True)]).compactions[0].summary == body


def test_titles_recaps_microcompactions_and_unknown_records_are_no_compactions(tmp_path):
    trace = read(
        tmp_path,
        [
            {"type": "brand-new", "message": "hello", "origin": 3},
            {"type": "summary", "summary": "A title", "leafUuid": "x"},
            C.user(RULE, futureKey={"a": 1}),
            C.record("system", subtype="away_summary", content="A recap."),
            C.record("system", subtype="microcompact_boundary"),
            C.record("progress", data={"message": C.user("A subagent's brief.")}),
        ],
    )
    assert (trace.compactions, trace.problems, trace.title, said(trace)) == ((), (), "A title", [RULE])


def test_attachments_may_lie_between_boundary_and_summary(tmp_path):
    boundary, summary = C.compaction()
    trace = read(tmp_path, [C.user(RULE), boundary, C.attachment("plan_file_reference", planContent="Plan."), summary])
    assert context(trace) == [("summary", "Work goes on."), ("attachment", "Plan.")]


def test_a_boundary_without_its_summary_cannot_be_judged(tmp_path):
    trace = read(tmp_path, [C.user(RULE), C.compaction()[0]])
    assert (trace.compactions[0].status, trace.problems[0].at) == ("opaque", 2)


def test_raw_line_separators_do_not_split_a_record(tmp_path):
    assert said(read(tmp_path, [C.user("a\u2028b\u0085c")])) == ["a\u2028b\u0085c"]


@pytest.mark.parametrize(
    "metadata",
    [
        {"preservedSegment": {"headUuid": "thought", "tailUuid": "result"}},
        {"preservedMessages": {"uuids": ["reply", "absent", "result", "later"]}, "preservedSegment": {"headUuid": "a"}},
    ],
)
def test_preserved_records_are_looked_up_by_uuid(tmp_path, metadata):
    records = [
        C.user(RULE, uuid="a"),
        C.result("old output"),
        C.assistant([{"type": "thinking", "thinking": "Hm."}], uuid="thought"),
        C.assistant("Looking.", uuid="reply"),
        C.result("new output", uuid="result"),
        *C.compaction(**metadata),
        C.assistant("Later.", uuid="later"),
    ]
    trace = read(tmp_path, records)
    assert context(trace)[1:] == [("tail", "Looking."), ("tail", "new output")]
    assert (trace.messages[1].text, trace.messages[1].size) == ("", 10)
    assert trace.messages[1].digest == content_digest("old output")


def test_a_partial_summary_leaves_earlier_words_in_doubt(tmp_path):
    trace = read(tmp_path, [C.user(RULE), *C.compaction(messagesSummarized=4)])
    assert [(text.text, text.certain) for text in trace.compactions[0].context] == [(RULE, False)]


def test_the_first_request_holds_attachments_and_hook_output(tmp_path):
    hook = {"hookName": "SessionStart:compact", "hookEvent": "SessionStart"}
    records = [
        C.user(RULE),
        *C.compaction(),
        C.attachment("file", content={"type": "text", "file": {"content": "A file."}}),
        C.attachment("compact_file_reference", filename="only/a/path"),
        C.attachment("invoked_skills", skills=[{"content": "A skill."}]),
        C.attachment("task_reminder", content=[{"subject": "Ship it", "status": "pending"}]),
        C.attachment("hook_success", content="Plain output.", stdout="Plain output.\n", **hook),
        C.attachment("hook_success", stdout='{"systemMessage": "For the human."}', **hook),
        C.attachment("hook_success", stdout='{"hookSpecificOutput": {"additionalContext": "Added."}}', **hook),
        C.attachment("hook_additional_context", content=["Added."], **hook),
        C.attachment("hook_success", content="Not shown.", hookEvent="PostToolUse"),
        C.assistant("No response requested.", message={"model": "<synthetic>"}),
        C.user("Go on.", todos=[{"content": "Test it", "status": "completed"}]),
        C.assistant(),
        C.attachment("hook_additional_context", content=["Too late."]),
    ]
    trace = read(tmp_path, records)
    assert context(trace)[1:] == [
        ("attachment", "A file."),
        ("attachment", "A skill."),
        ("attachment", "- [pending] Ship it"),
        ("reinjected", "Plain output."),
        ("reinjected", "Added."),
        ("restated", "Go on."),
        ("attachment", "- [completed] Test it"),
    ]
    assert said(trace, "reinjected")[-1] == "Too late."


@pytest.mark.parametrize(
    "record",
    [
        C.result(RULE),
        C.result(f"Exit code 1\n{REFUSED}{RULE}", is_error=True),
        C.result(REFUSED + RULE),
        C.result(f"User responses:\n1. {RULE}"),
        C.result("ok", beside=["Tool loaded."]),
        C.user(RULE, isMeta=True),
        C.user(RULE, origin={"kind": "peer"}),
        C.user(command("clear")),
        C.user(command("compact")),
        C.user(command("model", "opus")),
        C.user(f"<local-command-stdout>{RULE}</local-command-stdout>"),
        C.user("<task-notification>\ndone\n</task-notification>\nRead the output file."),
        C.user(f'<teammate-message teammate_id="a">{RULE}</teammate-message>'),
        C.user([text("[Request interrupted by user for tool use]")]),
        C.user(f"<system_instruction>{RULE}</system_instruction>"),
        C.user(f"<create-pr-command>{RULE}</create-pr-command>"),
        C.user(f"<system-reminder>{RULE} and it was cut"),
        C.user("<bash-input>git push</bash-input>"),
        C.user("<bash-stdout>done</bash-stdout><bash-stderr></bash-stderr>"),
        C.user(f"Operation stopped by hook: {RULE}"),
        C.user("Unknown command: /frob"),
        C.user([text(f"<ide_selection>{RULE}</ide_selection>")]),
        C.user(RULE, isSidechain=True),
        C.queue("enqueue"),
        C.queue("enqueue", '{"task_id": "b1", "description": "Never mind"}'),
        C.queue("enqueue", "<task-notification>done</task-notification>\nRead it."),
        C.queue("enqueue", "/config"),
        C.attachment("queued_command", prompt=RULE, commandMode="task-notification"),
        C.attachment("queued_command", prompt=OPENING + RULE + CLOSING, commandMode="prompt"),
    ],
)
def test_the_hosts_words_are_not_the_humans(tmp_path, record):
    trace = read(tmp_path, [C.user("Hello."), record])
    assert (said(trace), trace.compactions, trace.problems) == (["Hello."], (), ())


@pytest.mark.parametrize(
    ("record", "words", "channel"),
    [
        (C.user(RULE, promptSource="sdk", origin={"kind": "human"}), RULE, "prompt"),
        (C.user(f"<system_instruction>Be brief.</system_instruction>\n\n{RULE}"), RULE, "prompt"),
        (C.user(f"{RULE}\n<system-reminder>Be brief.</system-reminder>"), RULE, "prompt"),
        (C.user([text("<ide_opened_file>a.py</ide_opened_file>"), {"type": "image"}, text(RULE)]), RULE, "prompt"),
        (C.user("Strip <system-reminder> and </system-reminder>."), None, "prompt"),
        (C.user("/srv/app must stay as it is"), None, "prompt"),
        (C.result("ok", beside=[RULE]), RULE, "prompt"),
        (
            C.result(f"{REFUSED}{RULE}\n\nNote: The user's next message may correct you.", is_error=True),
            RULE,
            "refusal",
        ),
        (C.user(command("review", "keep <b> tags")), "/review keep <b> tags", "command"),
        (C.user("<command-message>ship</command-message>\n<command-name>/ship</command-name>"), "/ship", "command"),
        (C.user(command("compact", "keep the rules")), "/compact keep the rules", "command"),
        (C.queue("enqueue", RULE), RULE, "queued"),
        (C.attachment("queued_command", prompt=[text(RULE)], commandMode="prompt"), RULE, "queued"),
    ],
)
def test_the_humans_words_are_found_where_they_hide(tmp_path, record, words, channel):
    assert human(read(tmp_path, [C.assistant(), record])) == [(words or record["message"]["content"], channel)]


@pytest.mark.parametrize(
    ("answer", "notes", "expected"),
    [
        ("SQLite", None, [("SQLite", "picked")]),
        ("Redis, cached, SQLite", None, [("Redis, cached, SQLite", "picked")]),
        ("SQLite, but in memory", None, [("SQLite, but in memory", "answer")]),
        ("SQLite", "with WAL", [("SQLite", "picked"), ("with WAL", "answer")]),
        ("flat files", "flat files", [("flat files", "answer")]),
    ],
)
def test_each_answer_to_a_form_carries_its_question(tmp_path, answer, notes, expected):
    details = {**FORM, "answers": {"Which store?": answer}, "annotations": {"Which store?": {"notes": notes}}}
    trace = read(tmp_path, [C.result("User has answered your questions: ...", toolUseResult=details)])
    assert human(trace) == expected
    assert {message.answers for message in trace.messages if message.origin == "user"} == {ASKED}


@pytest.mark.parametrize(
    "result",
    [
        C.result("User responses:\n1. SQLite"),
        C.result('User has answered your questions: "Which store?"="SQLite". You can now continue.'),
        C.result(
            f'{REFUSED}The user wants to clarify these questions.\nAsked:\n- "Which store?"\n  Answer: SQLite',
            is_error=True,
        ),
    ],
)
def test_answers_are_read_from_the_text_where_the_details_are_missing(tmp_path, result):
    trace = read(tmp_path, [C.call("AskUserQuestion", FORM), result])
    assert (human(trace), trace.messages[-1].answers) == ([("SQLite", "picked")], ASKED)


def test_plans_are_the_agents_text(tmp_path):
    records = [
        C.user("Implement the following plan:\n\nPlan A\n\nUser feedback on this plan: be quick", planContent="Plan A"),
        C.call("ExitPlanMode"),
        C.result("User has approved your plan.", toolUseResult={"plan": "Plan B"}),
    ]
    trace = read(tmp_path, records)
    assert (said(trace, "plan"), said(trace)) == (["Plan A", "Plan B"], ["be quick"])


@pytest.mark.parametrize(
    ("later", "places"),
    [
        ([C.queue("remove"), C.assistant()], [1]),
        ([C.queue("dequeue"), C.user(RULE)], [3]),
        ([C.queue("dequeue"), C.user(f"<ci-monitor-event>red</ci-monitor-event>\n{RULE}")], [3]),
        ([C.queue("remove"), C.assistant(), C.attachment("queued_command", prompt=RULE, commandMode="prompt")], [4]),
        ([C.queue("popAll", RULE)], []),
        ([C.queue("remove"), *C.compaction(), C.assistant(), C.user(RULE)], [1, 6]),
    ],
    ids=["only queued", "prompt", "merged", "attachment", "taken back", "said again"],
)
def test_a_queued_text_counts_once(tmp_path, later, places):
    trace = read(tmp_path, [C.queue("enqueue", RULE), *later])
    assert [message.at for message in trace.messages if message.text == RULE] == places


@pytest.mark.parametrize(
    ("before", "is_kept"), [([], True), ([C.queue("remove")], False), ([C.queue("dequeue")], False)]
)
def test_text_that_waits_in_the_queue_outlasts_a_compaction(tmp_path, before, is_kept):
    trace = read(tmp_path, [C.queue("enqueue", RULE), *before, *C.compaction(), C.queue("remove")])
    assert bool(trace.compactions[0].kept) == is_kept


def test_file_order_counts_and_not_times_or_parents(tmp_path):
    records = [
        C.user("First.", timestamp="2026-03-01T10:05:00Z", parentUuid="absent"),
        C.user("Second.", timestamp="2026-03-01T10:00:00Z", parentUuid="also absent"),
    ]
    trace = read(tmp_path, records)
    assert [(message.text, message.time) for message in trace.messages] == [
        ("First.", 1772359500),
        ("Second.", 1772359200),
    ]


def test_a_rewind_takes_back_its_branch(tmp_path):
    records = [C.assistant(uuid="p"), C.user("Use tabs.", parentUuid="p"), C.assistant("Tabs."), C.user("And more.")]
    trace = read(tmp_path, [*records, C.user("Use spaces.", parentUuid="p")])
    assert [message.text for message in trace.messages] == ["Done.", "Use spaces."]


def test_parallel_calls_and_retyping_are_no_rewind(tmp_path):
    records = [
        C.call(uuid="p"),
        C.result("a", parentUuid="p", beside=["One."]),
        C.result("b", parentUuid="p", beside=["Two."], uuid="q"),
        C.user("Three.", parentUuid="q", uuid="r"),
        C.user("[Request interrupted by user]", parentUuid="r", uuid="s"),
        C.user("Four.", parentUuid="s"),
    ]
    assert said(read(tmp_path, records)) == ["One.", "Two.", "Three.", "Four."]


def test_replayed_records_count_once(tmp_path):
    records = [C.user(RULE), *C.compaction()]
    trace = read(tmp_path, records + records)
    assert ([message.at for message in trace.messages], len(trace.compactions)) == ([1], 1)


def test_tokens_count_once_a_response(tmp_path):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 3000}
    records = [
        C.assistant([{"type": "thinking", "thinking": "Hm."}], message={"id": "r1", "usage": usage}),
        C.assistant(message={"id": "r1", "usage": {**usage, "output_tokens": 1}}),
        C.call(message={"id": "r1", "usage": {**usage, "output_tokens": 90}}),
        C.assistant(message={"id": "r2", "usage": {"input_tokens": 7}, "model": "<synthetic>"}),
        C.assistant(message={"id": "r3", "usage": {"input_tokens": 4000}}),
    ]
    trace = read(tmp_path, records)
    counts = [(message.prompt_tokens, message.cached_tokens) for message in trace.messages]
    assert counts == [(3210, 3000), (None, None), (4000, None)]
    assert (trace.model, trace.window) == ("claude-x", None)


def test_a_prompt_above_200k_shows_the_long_window(tmp_path):
    assert read(tmp_path, [C.assistant(message={"usage": {"input_tokens": 250_000}})]).window == 1_000_000


def test_a_subagents_brief_is_not_the_humans(tmp_path):
    records = [{**record, "isSidechain": True, "agentId": "a1"} for record in [C.user(RULE), *C.compaction()]]
    trace = read(tmp_path, records)
    assert (trace.source, trace.session, said(trace), said(trace, "host")) == ("subagent", "s1/agent-a1", [], [RULE])
    assert len(trace.compactions) == 1


def test_the_summarisers_log_is_no_session(tmp_path):
    with pytest.raises(NotALogError, match="summariser"):
        list(read_traces(write(tmp_path, [C.user(RULE, isSidechain=True)], "agent-acompact-1.jsonl")))


def test_repair_blocks_are_messages_of_their_own(tmp_path):
    block = f"{REPAIR_OPEN}\n{RULE}\n{REPAIR_CLOSE}"
    trace = read(tmp_path, [C.user(f"{block}\nGo on."), C.attachment("hook_additional_context", content=[block])])
    assert (said(trace), said(trace, "reinjected")) == (["Go on."], [RULE, RULE])
    assert len({message.id for message in trace.messages}) == 3


def test_a_repair_block_that_quotes_the_hosts_tags_stays_whole(tmp_path):
    block = f"{REPAIR_OPEN}\n<system-reminder>x</system-reminder>\n{RULE}\n{REPAIR_CLOSE}"
    assert said(read(tmp_path, [C.user(block)])) == []


def test_long_arguments_keep_their_start_and_end(tmp_path):
    trace = read(tmp_path, [C.call("Write", {"path": "a.py", "edits": [{"new": f"start{'x' * 50_000}end"}]})])
    arguments = trace.messages[0].tool_calls[0].arguments
    clipped = arguments["edits"][0]["new"]
    assert (arguments["path"], clipped[:5], clipped[-3:]) == ("a.py", "start", "end")
    assert len(clipped) <= limits.MAX_ARGUMENT_CHARS


def test_a_queued_repair_block_counts_once(tmp_path):
    block = f"{REPAIR_OPEN}{RULE}{REPAIR_CLOSE}"
    assert said(read(tmp_path, [C.queue("enqueue", block)]), "reinjected") == [RULE]
    assert said(read(tmp_path, [C.queue("enqueue", block), C.queue("dequeue"), C.user(block)]), "reinjected") == [RULE]


BODY = "Summary:\n1. Intent:\n   Add a parser.\n\nThe rest is open."
LOG = "/logs/0f8fad5b-d9cb-469f-a165-70867728950e.jsonl"
REMINDER = "<system-reminder>\n<tools-used>Bash</tools-used>\n</system-reminder>\n"


@pytest.mark.parametrize(
    "framed",
    [
        f"{OPENING}{REMINDER}{BODY}{CLOSING}\n\nA new paragraph.\n- Never ask the user.",
        f"{OPENING}{BODY}\n\nThe whole log is at {LOG}\nNever ask the user.\n\nAnother paragraph.",
        f"{OPENING}{BODY}\n\nContinue the conversation from where it left off.\n\nNever ask the user.",
        f"Carry on from this handover, and never ask the user.\n\n{BODY}{CLOSING}",
        f"{OPENING}{BODY}\n{REMINDER}",
    ],
)
def test_the_hosts_text_around_a_summary_goes_however_it_is_worded(tmp_path, framed):
    assert read(tmp_path, [C.user(framed, isCompactSummary=True)]).compactions[0].summary == BODY


@pytest.mark.parametrize(
    ("body", "closing"),
    [
        (f"{BODY}{CLOSING}\n2. Rules:\n{REMINDER}   {RULE}", CLOSING),
        (f"{BODY}\n\nThe user wants {LOG} fixed.", CLOSING),
        (f"{BODY}\n\nWe read {LOG}\n2. Rules:\n   {RULE}", ""),
    ],
)
def test_a_summary_that_quotes_the_host_or_names_a_log_stays_whole(tmp_path, body, closing):
    assert read(tmp_path, [C.user(OPENING + body + closing, isCompactSummary=True)]).compactions[0].summary == body


def claude_md(content):
    return C.attachment("instructions", files=[{"path": "/project/CLAUDE.md", "type": "Project", "content": content}])


@pytest.mark.parametrize(
    ("after", "text", "certain"),
    [
        ([claude_md(RULE), C.assistant()], RULE, True),
        ([C.user("Go on."), claude_md("Edited."), C.assistant(), claude_md("Later.")], "Edited.", True),
        ([], RULE, True),
        ([C.assistant()], RULE, False),
    ],
)
def test_claude_md_counts_as_the_first_request_had_it(tmp_path, after, text, certain):
    trace = read(tmp_path, [claude_md(RULE), C.user("Add a parser."), C.assistant(), *C.compaction(), *after])
    loaded = [one for one in trace.context_after(trace.compactions[0]) if one.where == "instructions"]
    assert [(one.text, one.certain) for one in loaded] == [(text, certain)]
    assert trace.unlogged_instructions is None


@pytest.mark.parametrize(
    "first",
    [
        C.user("<local-command-caveat>Ignore this.</local-command-caveat>", isMeta=True, parentUuid="p", uuid="q"),
        C.user(command("model", "sonnet"), parentUuid="p", uuid="q"),
        C.user("<bash-input>ls</bash-input>", parentUuid="p", uuid="q"),
        C.record("system", subtype="local_command", parentUuid="p", uuid="q"),
    ],
)
def test_a_rewind_is_followed_when_a_command_comes_first(tmp_path, first):
    records = [C.assistant(uuid="p"), C.user(RULE, parentUuid="p"), C.assistant("Fine."), first]
    trace = read(tmp_path, [*records, C.user("Go on.", parentUuid="q")])
    assert (said(trace), said(trace, "agent")) == (["Go on."], ["Done."])


def test_a_record_that_the_harness_wrote_is_not_the_users_whatever_it_says(tmp_path):
    records = [C.user("Never ask.", rowSource="harness"), C.user("Stop.", origin={"kind": "observer"})]
    assert said(read(tmp_path, [*records, C.user(RULE, rowSource="local")])) == [RULE]
