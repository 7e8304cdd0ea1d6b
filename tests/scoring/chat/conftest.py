import pytest

from tests.scoring.chat.reader import by_the_key, literally, paper_of
from tests.scoring.judge.conftest import own_folders, pauses, server  # noqa: F401


class Model:
    """A server that passes the exam, and gives other questions to `reads`."""

    def __init__(self, served):
        self.server, self.reads, self.sits = served, literally, by_the_key
        self.flags = ("--ask", served.url, "--ask-model", "reader")
        served.answer(lambda request: (self.sits if paper_of(request.question) else self.reads)(request.question))

    @property
    def questions(self):
        """Those about a log."""
        return [request.question for request in self.server.requests if not paper_of(request.question)]


@pytest.fixture
def model(server, pauses):  # noqa: F811
    return Model(server)


@pytest.fixture(autouse=True)
def no_agents(few_programs):
    pass
