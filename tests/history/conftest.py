from tests.run.conftest import assessed, own_folder, start  # noqa: F401
