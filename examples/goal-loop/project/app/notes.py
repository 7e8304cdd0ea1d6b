"""A notes app with three faults. One request on standard input; the screen on standard output."""

import json
import os
import sys
from pathlib import Path


def handle(request, store):
    notes = json.loads(store.read_text())
    verb, _, text = request.strip().partition(" ")
    if verb == "Save":
        notes.append(text)
        return "saved"
    if verb == "List":
        return "\n".join(notes[1:])
    if verb == "Help":
        return "Save, List, Delete"
    return "unknown request"


if __name__ == "__main__":
    screen = handle(sys.stdin.read(), Path("state/notes.json"))
    print(screen)
    if "GOAL_OUT" in os.environ:
        (Path(os.environ["GOAL_OUT"]) / "screen.txt").write_text(screen + "\n")
