from tests.agents.hermes.conftest import any_hermes, hermes, lived_in  # noqa: F401
