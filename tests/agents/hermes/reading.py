from compaction_audit.agents.hermes.reader import read_hermes


def traces(home, **filters):
    home.commit()
    return list(read_hermes(home.folder, **filters))


def trace_of(home):
    (trace,) = traces(home)
    return trace


def said(trace, origin="user"):
    return [message.text for message in trace.messages if message.origin == origin]


def places(trace, text, compaction=-1):
    """Where a text stands in the context after a compaction."""
    return [found.where for found in trace.context_after(trace.compactions[compaction]) if text in found.text]
