"""A scripted OpenAI-compatible chat model on loopback, with streaming."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "mock-coder"
WINDOW = 65_536


@dataclass(frozen=True)
class Request:
    body: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        """All that the model was shown, but the tool definitions."""
        parts = []
        for message in self.messages:
            content = message.get("content") or ""
            parts.append(content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content))
        return "\n".join(parts)

    @property
    def asks_for_summary(self):
        return not self.body.get("tools") and "You are a summarization agent" in self.text


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: dict = field(default_factory=dict)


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
        if not self.path.startswith("/"):
            self.do_CONNECT()
        elif self.path == "/v1/chat/completions":
            self._complete(Request(json.loads(data)), prompt_tokens=len(data) // 4)
        else:
            self.send_error(404)

    def _complete(self, request, prompt_tokens):
        model = self.server.model
        reply = model.answer(request)
        message = {"role": "assistant", "content": reply.text}
        if reply.tool:
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            call = {"index": 0, "id": f"call_{len(model.requests)}", "type": "function", "function": function}
            message["tool_calls"] = [call]
        finish = "tool_calls" if reply.tool else "stop"
        written = len(json.dumps(message)) // 4
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": written, "total_tokens": prompt_tokens + written}
        head = {"id": f"reply_{len(model.requests)}", "created": 0, "model": MODEL}
        if not request.body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            self._send("application/json", json.dumps(whole))
            return
        chunks = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
            {"choices": [], "usage": usage},
        ]
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        self._send("text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def _send(self, content_type, text):
        data = text.encode()
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
