import json
import pickle
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.asking.server import KEY_VARIABLE, Server
from compaction_audit.core.errors import InputError
from compaction_audit.run.ask import make_asking
from tests.chat_server import DRIP, HANG, HANG_UP, Raw
from tests.scoring.judge.conftest import other_server, own_folders, pauses, server  # noqa: F401

# ruff: noqa: F811
KEPT = "It was kept."
KEY = "plain-words-as-a-key"

pytestmark = pytest.mark.usefixtures("pauses")


def chat_at(url, timeout=None):
    return make_asking(ask=url, ask_model="tiny", ask_timeout=timeout).chat()


@pytest.fixture
def chat(server):
    server.answer(KEPT)
    return chat_at(server.url)


def causes(chat, questions):
    replies = chat.ask_all([f"Rule {number}" for number in range(questions)])
    assert all(isinstance(reply, NoAnswerError) for reply in replies)
    return [reply.message for reply in replies]


def test_the_request_has_nothing_that_a_reasoning_model_refuses(server, chat):
    assert chat.ask("Well?") == KEPT
    (request,) = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {"model": "tiny", "messages": [{"role": "user", "content": "Well?"}]}
    assert "Authorization" not in request.headers


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_each_way_to_write_a_url_names_one_model(server, chat, ending):
    assert chat_at(server.url.removesuffix("/v1") + ending).identity == chat.identity


@pytest.mark.parametrize(
    "url", ["localhost:11434", "ftp://x.invalid", "http://", "http://x.invalid:port", "http://a b"]
)
def test_a_wrong_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(InputError, match="no http or https URL"):
        Server.at(url, "tiny", 1)


def test_a_key_in_the_url_is_never_shown(server, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(InputError, match=KEY_VARIABLE) as caught:
        chat_at(server.url.replace("//", f"//me:{KEY}@"))
    chat = chat_at(f"{server.url}?key={KEY}")
    chat.ask("Well?")
    assert server.requests[0].path == f"/v1/chat/completions?key={KEY}"
    assert KEY not in f"{caught.value}{chat.title}{chat.backend!r}{caplog.text}"


@pytest.mark.parametrize("variable", [KEY_VARIABLE, "COMPACTION_AUDIT_JUDGE_KEY"])
def test_the_key_goes_in_the_header_and_nowhere_else(server, chat, monkeypatch, home, variable):
    monkeypatch.setenv(variable, f" {KEY}\n")
    server.answer(f"your key is {KEY}")
    answer = chat.ask(f"Log in with {KEY}")
    (request,) = server.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert (request.question, answer) == ("Log in with [secret]", "your key is [secret]")
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert stored
    assert not any(KEY.encode() in data for data in [*stored, pickle.dumps(chat)])


def test_another_services_key_is_not_sent(server, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    chat.ask("Well?")
    assert "Authorization" not in server.requests[0].headers


def test_a_key_that_no_header_can_hold_is_refused_unseen(server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\nmore")
    with pytest.raises(InputError, match=KEY_VARIABLE) as caught:
        chat_at(server.url)
    assert KEY not in str(caught.value)


def test_a_redirect_is_not_followed(server, other_server, chat):
    server.answer(Raw(307, headers={"Location": f"{other_server.url}/chat/completions"}))
    assert "redirects" in causes(chat, 1)[0]
    assert not other_server.requests


def test_a_local_chat_is_not_reached_through_a_proxy(server, other_server, chat, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    chat.ask("Well?")
    assert (len(server.requests), len(other_server.requests)) == (1, 0)


@pytest.mark.parametrize(("header", "pause"), [("7", 7), ("0.5", 0.5), ("soon", 1), ("-3", 1)])
def test_a_429_is_retried_when_the_server_says(server, chat, pauses, header, pause):
    server.answer(Raw(429, headers={"Retry-After": header}), KEPT)
    assert chat.ask("Well?") == KEPT
    assert pauses == [pause]


def test_retry_after_may_be_a_date(server, chat, pauses):
    then = format_datetime(datetime.now(UTC) + timedelta(seconds=50), usegmt=True)
    server.answer(Raw(429, headers={"Retry-After": then}), KEPT)
    chat.ask("Well?")
    assert 20 < pauses[0] <= 50


@pytest.mark.parametrize("trouble", [Raw(429), Raw(503), HANG_UP])
def test_passing_trouble_is_retried_with_longer_pauses(server, chat, pauses, trouble):
    server.answer(trouble, trouble, trouble, KEPT)
    assert chat.ask("Well?") == KEPT
    assert pauses == [1, 4, 15]


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (Raw(429, headers={"Retry-After": "3600"}), "HTTP 429", 1),
        (Raw(429, headers={"Retry-After": "2"}), "HTTP 429", 4),
        (Raw(429), "HTTP 429", 4),
        (Raw(500), "HTTP 500", 12),
        (Raw(401, f"Wrong key: {KEY}".encode()), KEY_VARIABLE, 1),
        (Raw(404), "the model's name", 1),
        (Raw(400), "rejects", 3),
        (Raw(body=b"<html>Welcome</html>"), "no chat completion", 3),
        (Raw(body=b'{"choices": []}'), "no chat completion", 3),
        (Raw(body=b'{"choices": [{"message": {"content": 7}}]}'), "no chat completion", 3),
        (Raw(body=b"\xff\xfe\xfd"), "no chat completion", 3),
        (Raw(body=b'{"choices": [{"message": {}, "finish_reason": "length"}]}'), "ran out of tokens", 3),
        (Raw(body=b" " * 2**21), "larger than", 3),
    ],
)
def test_a_failing_server_costs_a_few_requests_however_many_lines(server, chat, reply, cause, requests):
    server.answer(reply)
    assert all(cause in one and KEY not in one for one in causes(chat, 10))
    assert len(server.requests) == requests


def test_one_line_that_breaks_the_server_does_not_cost_the_others(server, chat):
    server.answer(lambda request: Raw(500) if request.question == "Rule 0" else KEPT)
    causes(chat, 1)
    assert chat.ask("Well?") == KEPT


@pytest.mark.parametrize("slow", [HANG, DRIP])
def test_a_slow_server_times_out(server, slow):
    server.answer(slow)
    assert "within 0.2 s" in causes(chat_at(server.url, 0.2), 1)[0]


def test_a_server_that_is_down_is_not_waited_for(server, chat, pauses):
    server.stop()
    assert "nothing listens" in causes(chat, 2)[1]
    assert not pauses


def test_https_to_a_plain_server_names_the_likely_slip(server):
    assert "is the URL http" in causes(chat_at(server.url.replace("http", "https")), 1)[0]


def test_content_may_come_in_parts(server, chat):
    parts = [{"type": "text", "text": KEPT[:9]}, {"type": "text", "text": KEPT[9:]}]
    server.answer(Raw(body=json.dumps({"choices": [{"message": {"content": parts}}]}).encode()))
    assert chat.ask("Well?") == KEPT
