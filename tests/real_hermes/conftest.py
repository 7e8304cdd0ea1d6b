import pytest

from tests.real_hermes.harness import STAMP, Hermes
from tests.real_hermes.mock_model import MockModel


@pytest.fixture
def model():
    with MockModel() as mock:
        yield mock


@pytest.fixture
def hermes(tmp_path, model):
    if not STAMP.exists():
        pytest.skip("Hermes Agent is not installed; run scripts/install-hermes.sh")
    yield Hermes(tmp_path, model)
    assert model.side_traffic == []
