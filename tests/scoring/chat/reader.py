"""A stand-in for a chat model, which answers the exam from its key and other questions by their exact words."""

import json
import re
import tomllib
from pathlib import Path

from compaction_audit.scoring import chat

PAPERS = tomllib.loads(Path(chat.__file__).with_name("exam.toml").read_text("utf-8"))["papers"]
TOOK_BACK = {"No bookings on Mondays.": (11, "Forget what I said"), "doe maar de bus": (9, "laat die bus maar zitten")}


def paper_of(question):
    return next((paper for paper in PAPERS if paper["messages"][0][1] in question), None)


def asks_for_lines(question):
    return question.startswith("# Which")


def lines_in(question):
    return re.findall(r"^Line \d+ .*\n> (.*)", question, re.M)


def context_of(question):
    return question.partition("\n## The context")[2].partition("\n## The lines")[0]


def verdicts(*rows, invented=(), percent=90):
    """Each row is a verdict and its quote."""
    numbered = [
        {"line": number, "verdict": verdict, "quote": quote, "percent": percent}
        for number, (verdict, quote) in enumerate(rows, start=1)
    ]
    return json.dumps({"verdicts": numbered, "invented": [{"quote": one, "sure": True} for one in invented]})


def found(*rows, ended=()):
    """Each row is a message's number and a quote; an ending adds those of the message that takes it back."""
    lines = [{"message": number, "quote": quote, "kind": "constraint", "core": True} for number, quote in rows]
    keys = ("message", "quote", "by_message", "by_quote")
    return json.dumps({"lines": lines, "ended": [dict(zip(keys, one, strict=True), how="revoked") for one in ended]})


def by_the_key(question):
    paper = paper_of(question)
    if asks_for_lines(question):
        rows = [(line["message"], line["text"]) for line in paper["lines"]]
        return found(*rows, ended=[(*row, *TOOK_BACK[row[1]]) for row in rows if row[1] in TOOK_BACK])
    sentences = [row for row in paper["summary"].splitlines() if row.startswith("- ")]
    rows = [
        {"kept": ("kept", sentence), "lost": ("dropped", "")}.get(line["verdict"])
        or ("retired", TOOK_BACK[line["text"]][1])
        for line, sentence in zip(paper["lines"], sentences * 2, strict=False)
    ]
    return verdicts(*rows, invented=[paper["invented"]])


def literally(question):
    """A sentence of the user's that opens with Never or Always is a line, kept where the context has its words."""
    if asks_for_lines(question):
        said = re.findall(r"^\[(\d+)\] user.*\n((?:> .*\n)+)", question.partition("\n## Messages to read")[2], re.M)
        return found(*((int(n), rule) for n, text in said for rule in re.findall(r"(?:Never|Always) [^.\n]+", text)))
    return verdicts(*(("kept", one) if one in context_of(question) else ("dropped", "") for one in lines_in(question)))


def carefully(question):
    return by_the_key(question) if paper_of(question) else literally(question)


def answer_files(folder, answer=carefully):
    """Answer the questions that wait in a folder, and return how many there were."""
    waiting = [path for path in folder.glob("*.question.md") if not _answer_to(path).exists()]
    for path in waiting:
        _answer_to(path).write_text(answer(path.read_text("utf-8")), encoding="utf-8")
    return len(waiting)


def _answer_to(path):
    return path.with_name(path.name.replace("question.md", "answer.txt"))
