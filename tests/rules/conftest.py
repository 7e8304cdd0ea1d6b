from tests.repair.conftest import claude, log, own_folders  # noqa: F401
