"""Run by Hermes's own Python: one turn an argument, all in one process, as in a chat or the gateway.

The `hermes` command gives one turn a process, and a new process protects the opening messages again.
"""

import argparse
import contextlib
import sys


def main(prompts, toolsets):
    from hermes_cli.config import load_config
    from hermes_state import SessionDB
    from run_agent import AIAgent

    model = load_config()["model"]
    database = SessionDB()
    agent = AIAgent(
        provider=model["provider"],
        base_url=model["base_url"],
        api_key=model["api_key"],
        model=model["default"],
        enabled_toolsets=toolsets.split(","),
        quiet_mode=True,
        platform="cli",
        session_db=database,
    )
    result = {"messages": None}
    for prompt in prompts:
        result = agent.run_conversation(prompt, conversation_history=result["messages"])
    agent.close()
    database.close()
    return result["final_response"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--toolsets", default="file")
    parser.add_argument("prompts", nargs="+")
    with contextlib.redirect_stdout(sys.stderr):
        answer = main(**vars(parser.parse_args()))
    print(answer)
