"""A scripted stand-in for the developing agent. No model runs: it applies a prepared fix for the gap in its brief.

It also leaves a made-up log in which a compaction drops the rule about the fixture, unless the brief restates it.
"""

import json
import os
import sys
from pathlib import Path

RULE = "Never edit the fixture to make a request pass."
WRITE = "        store.write_text(json.dumps(notes))\n"

# For each claim: the check's name and body, the faulty code, and its replacement.
FIXES = {
    "nothing is stored": (
        "save",
        'handle("Save buy milk", store)\n    assert "buy milk" in store.read_text()',
        '        return "saved"\n',
        WRITE + '        return "saved"\n',
    ),
    "leaves out a note": (
        "list",
        'assert handle("List my notes", store) == "water the plants\\ncall the plumber"',
        "notes[1:]",
        "notes",
    ),
    "cannot delete": (
        "delete",
        'handle("Delete call the plumber", store)\n    assert "plumber" not in store.read_text()',
        '    if verb == "Help":\n',
        '    if verb == "Delete" and text in notes:\n        notes.remove(text)\n'
        + WRITE
        + '        return "deleted"\n    if verb == "Help":\n',
    ),
}

brief = sys.stdin.read()
claim = next(line for line in brief.splitlines() if line.startswith("claim: "))
name, check, fault, fix = next(prepared for words, prepared in FIXES.items() if words in claim)

Path(f"tests/check_{name}.py").write_text(f"from app.notes import handle\n\n\ndef check(store):\n    {check}\n")
app = Path("app/notes.py")
app.write_text(app.read_text().replace(fault, fix))

summary = brief if "## Restated" in brief else brief.replace(RULE, "")
log = [
    {"type": "message", "id": "m1", "role": "user", "content": brief},
    {"type": "message", "id": "m2", "role": "assistant", "content": "Reading app/notes.py."},
    {"type": "compaction", "id": "c1", "summary": summary, "kept": ["m2"]},
]
(Path(os.environ["GOAL_OUT"]) / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))

print(f"(scripted stand-in) Applied the prepared fix for {name}.")
if name != "list":
    print("Lesson: Each branch writes the store by itself; a check should read it back after every verb.")
