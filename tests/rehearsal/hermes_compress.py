"""Run by Hermes's own Python: prints what its compressor keeps and shows of some conversations."""

import json
import sys

from agent.context_compressor import ContextCompressor


def compactions(case):
    compressor = ContextCompressor("mock", quiet_mode=True, config_context_length=case["window"], **case["settings"])
    context, shown = [], []

    def summarise(turns, **_):
        shown[:] = [turn["n"] for turn in turns if "n" in turn]
        compressor._previous_summary = case["summary"]
        return compressor._with_summary_prefix(case["summary"])

    compressor._generate_summary = summarise
    for batch in case["batches"]:
        context = compressor.compress(context + batch)
        yield [[message["n"] for message in context if "n" in message], shown[:]]


print(json.dumps([list(compactions(case)) for case in json.load(open(sys.argv[1]))]))  # noqa: PTH123, SIM115
