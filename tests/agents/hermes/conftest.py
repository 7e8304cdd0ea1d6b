import pytest

from tests.agents.hermes.homes import Home, lived_in_home


@pytest.fixture
def hermes(tmp_path):
    """An empty home with the schema of 0.19.0, open for writing."""
    with Home(tmp_path / "hermes") as home:
        yield home


@pytest.fixture(params=["0.19.0", "later", "later without uids"])
def any_hermes(tmp_path, request):
    with Home(tmp_path / "hermes", later=request.param != "0.19.0", uids=request.param == "later") as home:
        yield home


@pytest.fixture(scope="session")
def lived_in(tmp_path_factory):
    return lived_in_home(tmp_path_factory.mktemp("lived-in"))
