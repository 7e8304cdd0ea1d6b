from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parents[2] / "notebooks"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "printed", "images"),
    [
        ("one-window", ["dropped", "git push origin main"], 0),
        ("cliff-test", ["cliff", "slope", "undecided"], 2),
        ("rehearsal", ["No winner", "Cliff", "Compact at"], 2),
    ],
)
def test_a_notebook_runs(name, printed, images):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(FOLDER)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert [words for words in printed if words not in text] == []
    assert sum("image/png" in output.get("data", {}) for output in outputs) == images
