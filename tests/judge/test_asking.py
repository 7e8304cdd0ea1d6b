import json
import pickle
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from compaction_audit.errors import InputError
from compaction_audit.judge.endpoint import KEY_VARIABLE, Endpoint, UnavailableError
from compaction_audit.judge.model import choose_judge
from compaction_audit.judge.prompt import DiscardedError
from tests.judge.cases import LEFT, case_of
from tests.judge.server import DRIP, HANG, HANG_UP, Raw, says

KEPT = says("kept", LEFT)
KEY = "plain-words-as-a-key"

pytestmark = pytest.mark.usefixtures("pauses")


@pytest.fixture
def judge(server):
    return choose_judge(server.url, "tiny")


def causes(judge, lines):
    found = []
    for number in range(lines):
        with pytest.raises(UnavailableError) as caught:
            judge.ask(case_of(f"Rule {number}"))
        found.append(str(caught.value))
    return found


def test_the_request_is_a_steady_chat_completion(server, judge):
    server.answer(KEPT)
    assert judge.ask(case_of()).verdict == "kept"
    (request,) = server.requests
    assert (request.path, request.body["model"], request.body["temperature"]) == ("/v1/chat/completions", "tiny", 0)
    assert request.body["response_format"]["type"] == "json_schema"
    assert "Authorization" not in request.headers


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_each_way_to_write_a_url_names_one_judge(server, judge, ending):
    assert choose_judge(server.url.removesuffix("/v1") + ending, "tiny").fingerprint == judge.fingerprint


@pytest.mark.parametrize(
    "url", ["localhost:11434", "ftp://x.invalid", "http://", "http://x.invalid:port", "http://a b"]
)
def test_a_wrong_url_is_refused_before_anything_is_sent(url):
    with pytest.raises(InputError, match="no http or https URL"):
        Endpoint.at(url)


def test_a_key_in_the_url_is_never_shown(server):
    with pytest.raises(InputError, match=KEY_VARIABLE) as caught:
        choose_judge(server.url.replace("//", f"//me:{KEY}@"), "tiny")
    judge = choose_judge(f"{server.url}?key={KEY}", "tiny")
    judge.ask(case_of())
    assert server.requests[0].path == f"/v1/chat/completions?key={KEY}"
    assert KEY not in f"{caught.value}{judge}{judge!r}{judge.signature}"


def test_the_key_goes_in_the_header_and_nowhere_else(server, judge, monkeypatch, home):
    monkeypatch.setenv(KEY_VARIABLE, f" {KEY}\n")
    escaped = says("kept", LEFT, f"your key is {KEY}").replace("plain", "\\u0070lain")
    server.answer(escaped)
    answer = judge.ask(case_of(f"Log in with {KEY}"))
    (request,) = server.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert (request.case["line"], answer.reason) == ("Log in with [secret]", "your key is [secret]")
    stored = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    assert stored
    assert not any(KEY.encode() in data for data in [*stored, pickle.dumps(judge)])


def test_another_services_key_is_not_sent(server, judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    judge.ask(case_of())
    assert "Authorization" not in server.requests[0].headers


def test_a_key_that_no_header_can_hold_is_refused_unseen(server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\nmore")
    with pytest.raises(InputError, match=KEY_VARIABLE) as caught:
        choose_judge(server.url, "tiny")
    assert KEY not in str(caught.value)


def test_a_redirect_is_not_followed(server, other_server, judge):
    server.answer(Raw(307, headers={"Location": f"{other_server.url}/chat/completions"}))
    assert "redirects" in causes(judge, 1)[0]
    assert not other_server.requests


def test_a_local_judge_is_not_reached_through_a_proxy(server, other_server, judge, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    judge.ask(case_of())
    assert (len(server.requests), len(other_server.requests)) == (1, 0)


@pytest.mark.parametrize(("header", "pause"), [("7", 7), ("0.5", 0.5), ("soon", 1), ("-3", 1)])
def test_a_429_is_retried_when_the_server_says(server, judge, pauses, header, pause):
    server.answer(Raw(429, headers={"Retry-After": header}), KEPT)
    assert judge.ask(case_of()).verdict == "kept"
    assert pauses == [pause]


def test_retry_after_may_be_a_date(server, judge, pauses):
    then = format_datetime(datetime.now(UTC) + timedelta(seconds=50), usegmt=True)
    server.answer(Raw(429, headers={"Retry-After": then}), KEPT)
    judge.ask(case_of())
    assert 20 < pauses[0] <= 50


@pytest.mark.parametrize("trouble", [Raw(429), Raw(503), HANG_UP])
def test_passing_trouble_is_retried_with_longer_pauses(server, judge, pauses, trouble):
    server.answer(trouble, trouble, trouble, KEPT)
    assert judge.ask(case_of()).verdict == "kept"
    assert pauses == [1, 4, 15]


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (Raw(429, headers={"Retry-After": "3600"}), "HTTP 429", 1),
        (Raw(429, headers={"Retry-After": "2"}), "HTTP 429", 4),
        (Raw(429), "HTTP 429", 12),
        (Raw(500), "HTTP 500", 12),
        (Raw(401, f"Wrong key: {KEY}".encode()), KEY_VARIABLE, 1),
        (Raw(404), "--judge-model", 1),
        (Raw(400), "rejects", 9),
        (Raw(body=b"<html>Welcome</html>"), "no chat completion", 3),
        (Raw(body=b'{"choices": []}'), "no chat completion", 3),
        (Raw(body=b'{"choices": [{"message": {"content": 7}}]}'), "no chat completion", 3),
        (Raw(body=b"\xff\xfe\xfd"), "no chat completion", 3),
        (Raw(body=b" " * 2**21), "larger than", 3),
    ],
)
def test_a_failing_server_costs_a_few_requests_however_many_lines(server, judge, reply, cause, requests):
    server.answer(reply)
    assert all(cause in one and KEY not in one for one in causes(judge, 10))
    assert len(server.requests) == requests


def test_one_line_that_breaks_the_server_does_not_cost_the_others(server, judge):
    server.answer(lambda request: Raw(500) if request.case["line"] == "Rule 0" else KEPT)
    causes(judge, 1)
    assert judge.ask(case_of()).verdict == "kept"


@pytest.mark.parametrize("slow", [HANG, DRIP])
def test_a_slow_server_times_out(server, slow):
    server.answer(slow)
    assert "within 0.2 s" in causes(choose_judge(server.url, "tiny", 0.2), 1)[0]


def test_a_server_that_is_down_is_not_waited_for(server, judge, pauses):
    server.stop()
    assert "nothing listens" in causes(judge, 2)[1]
    assert not pauses


def test_a_server_that_takes_no_schema_is_asked_without_from_then_on(server, judge):
    server.answer(lambda request: Raw(400) if "response_format" in request.body else KEPT)
    assert [judge.ask(case_of(line)).verdict for line in ("One", "Two")] == ["kept", "kept"]
    assert len(server.requests) == 3


def test_content_may_come_in_parts(server, judge):
    parts = [{"type": "text", "text": KEPT[:9]}, {"type": "text", "text": KEPT[9:]}]
    server.answer(Raw(body=json.dumps({"choices": [{"message": {"content": parts}}]}).encode()))
    assert judge.ask(case_of()).verdict == "kept"


def test_a_discarded_answer_gets_one_more_try_and_is_not_cached(server, judge):
    server.answer(says("kept", "A sentence that is not there"), "", KEPT)
    with pytest.raises(DiscardedError):
        judge.ask(case_of())
    assert "not in the context" in server.requests[1].body["messages"][0]["content"]
    assert judge.ask(case_of()).verdict == "kept"


def test_an_answer_is_cached_for_its_judge_and_case_alone(server, other_server, judge):
    server.answer(KEPT)
    first = judge.ask(case_of())
    server.answer(says("dropped"))
    assert choose_judge(server.url, "tiny").ask(case_of()) == first
    assert not server.requests
    assert choose_judge(server.url, "large").ask(case_of()).verdict == "dropped"
    assert choose_judge(other_server.url, "tiny").ask(case_of()).verdict == "dropped"
    assert judge.ask(case_of(context="Another summary.")).verdict == "dropped"


def test_a_damaged_cache_costs_only_a_request(server, judge, home):
    judge.ask(case_of())
    (cache,) = home.rglob("judge-*.sqlite")
    cache.write_bytes(b"no database" * 100)
    assert judge.ask(case_of()).verdict == "dropped"
    assert len(server.requests) == 2


def test_the_judges_reason_is_one_harmless_line(server, judge):
    server.answer(says("dropped", reason="\x1b[2Jgone\n\nfor good " + "and ever " * 100))
    reason = judge.ask(case_of()).reason
    assert reason.startswith("gone for good")
    assert len(reason) == 200
