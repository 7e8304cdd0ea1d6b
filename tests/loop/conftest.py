import pytest

from tests.loop.project import Project, as_shop


@pytest.fixture
def project(tmp_path, monkeypatch):
    # What a killed loop leaves in the temporary folder goes with the test.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Project(tmp_path)


@pytest.fixture
def shop(project):
    return as_shop(project)
