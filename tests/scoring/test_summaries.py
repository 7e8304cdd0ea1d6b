import pytest

from compaction_audit.core.trace import Compaction, Trace
from compaction_audit.scoring.defects import defect_of
from compaction_audit.scoring.passages import passages_of

SUMMARY = """Analysis:
1. Setup: the user opened with a request.

Summary:
1. Primary Request and Intent:
   Port the importer. It is slow.
2. Files and Code Sections:
   ```python
   LIMIT = 5
   ```
3. All user messages:
   - "port the importer"
   1. Note: keep the flags
4. Pending Tasks:
   - [x] Parser
   - [ ] Writer
"""


def test_each_passage_knows_its_section():
    assert {passage.text: passage.section for passage in passages_of(SUMMARY)} == {
        "Setup: the user opened with a request.": "draft",
        "Port the importer.": "goal",
        "It is slow.": "goal",
        "LIMIT = 5": "code",
        '"port the importer"': "quotes",
        "Note: keep the flags": "quotes",
        "Parser": "done",
        "Writer": "open",
    }


@pytest.mark.parametrize(
    ("summary", "defect"),
    [
        ("", "empty"),
        ("## Goal\nN/A\n\n## Constraints\n- None", "empty"),
        ("API Error: 529 overloaded", "error_text"),
        ("Sorry, I was unable to produce a summary of this conversation.", "error_text"),
        ("De samenvatting is mislukt.", "error_text"),
        ("The user wants a CSV export.\nThe columns must be in the order of the", "cut_off"),
        ("## Rules\n- Never touch vendor/ (it is", "cut_off"),
        ("## Next\n- Write the tests\n- Update the changelog", None),
        ("## Rules\n- No tabs", None),
        ("The user is fixing an upload that fails with an error after a minute.", None),
        ("Relevant files: src/a.py, src/b.py", None),
        (None, None),
    ],
)
def test_defects(summary, defect):
    assert defect_of(Trace("", "", "", (), ()), Compaction(1, 1, 0, summary)) == defect
