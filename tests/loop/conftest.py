import pytest

from tests.loop.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    # What a killed loop leaves in the temporary folder goes with the test.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Project(tmp_path)
