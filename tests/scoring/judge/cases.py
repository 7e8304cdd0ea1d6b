"""Cases and labels for these tests."""

from datetime import UTC, datetime

from compaction_audit.calibration.review import Label
from compaction_audit.scoring.judge.cases import Case, Excerpt
from tests.chat_server import says
from tests.support import RULE, run

LEFT = "Work goes on a branch, and reaches the trunk by review."


def case_of(line=RULE, context=LEFT, conversation="Fix the typo in the footer."):
    return Case(
        line=line,
        kind="constraint",
        author="user",
        conversation=[Excerpt(source="the message with the line", text=conversation)],
        context=[Excerpt(source="summary", text=context)],
    )


def label_of(number, verdict, **fields):
    defaults = {
        "id": f"label-{number}",
        "scorer": "dropped",
        "signature": "test",
        "doubtful": True,
        "trace": "run.jsonl",
        "session": "run",
        "line": f"line-{number}",
        "compaction": 1,
        "time": datetime(2026, 3, 1, tzinfo=UTC),
        "case": case_of(f"Rule {number}"),
    }
    return Label(**defaults | fields, verdict=verdict)


def write_labels(path, labels):
    path.write_text("".join(label.model_dump_json() + "\n" for label in labels), encoding="utf-8")
    return path


def truth(number):
    return "kept" if number % 2 else "dropped"


def doubtful_labels(total=30):
    return [label_of(number, truth(number)) for number in range(total)]


def knowing(wrong=(), replies=None):
    """A judge that gives each numbered rule its true verdict, but for the exceptions."""

    def reply(request):
        number = int(request.line.split()[-1])
        verdict = truth(number + (number in wrong))
        return (replies or {}).get(number, says(verdict, LEFT if verdict == "kept" else ""))

    return reply


def let_gate(server, folder):
    server.answer(knowing())
    assert run("calibrate", write_labels(folder / "good.jsonl", doubtful_labels()), *server.flags).exit_code == 0
    server.answer(says("dropped"))
