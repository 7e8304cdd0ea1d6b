from tests.scoring.judge.conftest import doubts, own_folders, pauses, server  # noqa: F401
