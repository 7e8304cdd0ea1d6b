from tests.run.conftest import own_folder  # noqa: F401 (an autouse fixture)
