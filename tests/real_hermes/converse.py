"""Run by Hermes's own Python: one turn an argument, all in one process, as in a chat or the gateway.

The `hermes` command gives one turn a process, and a new process protects the opening messages again.
"""

import contextlib
import sys


def main(prompts):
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
        enabled_toolsets=["file"],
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
    with contextlib.redirect_stdout(sys.stderr):
        answer = main(sys.argv[1:])
    print(answer)
