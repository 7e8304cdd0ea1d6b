"""A scripted chat model on loopback, which speaks the APIs of OpenAI, Anthropic and Google."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.real_agents.dialects import MODEL, prompt_texts, writer_for

KEY = "not-a-key"
WINDOW = 65_536

# Words that only an agent's request for a summary holds.
_SUMMARY_PROMPTS = (
    "You are a summarization agent",
    "Your task is to create a detailed summary",
    "CONTEXT CHECKPOINT COMPACTION",
    "Please create a detailed summary of the conversation",
    "You are a context summarization a",
    "generate the updated <state_snapshot>",
    "Critically evaluate the <state_snapshot>",
)


@dataclass(frozen=True)
class Request:
    body: dict

    @property
    def text(self):
        """All that the model was shown, but the tool definitions."""
        return "\n".join(prompt_texts(self.body))

    @property
    def asks_for_summary(self):
        return any(words in self.text for words in _SUMMARY_PROMPTS)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: dict = field(default_factory=dict)
    prompt_tokens: int | None = None
    """The size to report for the request, if not its real one."""
    status: int = 200
    """Any other gives an HTTP error, with `text` as its message."""


class MockModel:
    """Answers with `agent(request) -> Reply`, and a request for a summary with `summarise(request) -> str`.

    It also acts as a proxy that refuses everything, so that `side_traffic` lists what a client tried to reach.
    """

    def __init__(self):
        self.agent = lambda request: Reply("Done.")
        self.summarise = lambda request: "## Goal\nWork on the repository.\n\n## Completed Actions\nRead some files."
        self.requests = []
        self.side_traffic = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.address}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def summaries(self):
        """How many compactions have asked for their summary."""
        return sum(request.asks_for_summary for request in self.requests)

    def requests_after_summary(self, number):
        """The agent's requests from the `number`th compaction on."""
        starts = [index for index, request in enumerate(self.requests) if request.asks_for_summary]
        return [request for request in self.requests[starts[number - 1] :] if not request.asks_for_summary]

    def script(self, *replies):
        """Give these replies in order, and "Done." from then on."""
        waiting = iter(replies)
        self.agent = lambda request: next(waiting, Reply("Done."))

    def answer(self, request):
        self.requests.append(request)
        return Reply(self.summarise(request)) if request.asks_for_summary else self.agent(request)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.model.side_traffic.append(self.path)
        self.send_error(403)

    def do_GET(self):
        if not self.path.startswith("/"):
            self.do_CONNECT()
        elif self.path == "/v1/models":
            listing = {"object": "list", "data": [{"id": MODEL, "object": "model", "context_length": WINDOW}]}
            self._send("application/json", json.dumps(listing))
        else:
            self.send_error(404)

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, model = urlsplit(self.path).path, self.server.model
        if not self.path.startswith("/"):
            self.do_CONNECT()
        elif write := writer_for(path):
            body = json.loads(data)
            reply = model.answer(Request(body))
            if reply.status != 200:
                error = {"type": "error", "error": {"code": reply.status, "message": reply.text}}
                return self._send("application/json", json.dumps(error), reply.status)
            read, written = reply.prompt_tokens or len(data) // 4, len(repr(reply)) // 4
            stream = body.get("stream") or ":stream" in path
            answer = write(reply, len(model.requests), read, written, stream)
            if stream:
                self._send("text/event-stream", "".join(map(_event, answer)))
            else:
                self._send("application/json", json.dumps(answer))
        else:
            self.send_error(404)

    def _send(self, content_type, text, status=200):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
