"""Comparing a trace with its conversion."""

from dataclasses import replace

from compaction_audit.agents.neutral.writer import neutral_lines
from tests.agents.logs import read


def converted(folder, trace):
    return read(folder, "".join(neutral_lines(trace)).encode())


def placeless(trace):
    """A trace without what names the file or a place in it."""
    return replace(
        trace,
        path="",
        messages=tuple(replace(message, at=0) for message in trace.messages),
        compactions=tuple(
            replace(one, at=0, kept=tuple(sorted(one.kept)), context=tuple(replace(text, at=0) for text in one.context))
            for one in trace.compactions
        ),
        problems=tuple(
            replace(problem, at=0, message=problem.message.split("original log: ")[-1]) for problem in trace.problems
        ),
    )
