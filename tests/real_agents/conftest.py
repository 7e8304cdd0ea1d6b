import pytest

from tests.real_agents.mock_model import MockModel
from tests.real_agents.programs import PROGRAMS


@pytest.fixture
def model():
    with MockModel() as mock:
        yield mock
    assert mock.side_traffic == []


@pytest.fixture
def real_agent(home, tmp_path, model):
    """Sets up an agent by its name, in the test's home. Tests in other folders import these fixtures."""
    return lambda name: PROGRAMS[name](home, tmp_path / "workdir", model)


@pytest.fixture
def hermes(home, tmp_path, model):
    return PROGRAMS["hermes"](home, tmp_path / "workdir", model)
