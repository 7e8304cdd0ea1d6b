"""A chat server on loopback that answers as each test tells it to."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An HTTP answer that is no ordinary completion."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


HANG, HANG_UP, DRIP = object(), object(), object()


@dataclass
class Request:
    path: str
    headers: dict
    text: str

    @property
    def body(self):
        return json.loads(self.text)

    @property
    def question(self):
        return self.body["messages"][-1]["content"]

    @property
    def line(self):
        """The first line that it asks about."""
        return re.search(r"^Line 1 .*\n> (.*)", self.question, re.M)[1]

    @property
    def context(self):
        return self.question.partition("## The context\n\n")[2].partition("\n\n## The lines")[0]


def says(verdict, quote="", reason="as I read it"):
    return json.dumps({"quote": quote, "reason": reason, "verdict": verdict})


class Server:
    def __init__(self):
        self.requests = []
        self.replies = [says("dropped")]
        self.stopped = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.flags = ("--judge-url", self.url, "--judge-model", "tiny")
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, *replies):
        """Each is the model's text, a `Raw`, or a function of the request. The last one repeats."""
        self.replies, self.requests = list(replies), []

    def reply_to(self, request):
        self.requests.append(request)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        return reply(request) if callable(reply) else reply

    def stop(self):
        """The port stays ours and refuses connections, so no test can reach another program's server."""
        if not self.stopped.is_set():
            self.stopped.set()
            self._http.shutdown()
            address = self._http.server_address
            self._http.server_close()
            self._http.socket = type(self._http.socket)()
            self._http.server_address = address
            self._http.server_bind()

    def close(self):
        self.stop()
        self._http.socket.close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.owner
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        reply = server.reply_to(Request(self.path, dict(self.headers), text))
        with suppress(OSError):
            if reply is HANG:
                server.stopped.wait()
            elif reply is DRIP:
                self._send(Raw(headers={"Content-Length": "100000"}))
                while not server.stopped.wait(0.02):
                    self.wfile.write(b" ")
            elif isinstance(reply, Raw):
                self._send(reply)
            elif reply is not HANG_UP:
                self._send(Raw(body=json.dumps({"choices": [{"message": {"content": reply}}]}).encode()))

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in ({"Content-Length": str(len(raw.body))} | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(raw.body)

    def log_message(self, *_):
        pass
