"""A stand-in for GitHub's REST API on loopback, which gives scripted replies shaped as its reference describes."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


@dataclass
class Asked:
    method: str
    path: str
    query: dict
    headers: object
    body: object


@dataclass
class Answer:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.url}/api/v3"
        self.asked = []
        self._answers = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def on(self, method, path, *answers):
        """Give these answers in turn, and the last from then on."""
        self._answers[method, path] = [a if isinstance(a, Answer) else Answer(a) for a in answers]

    def answer(self, asked):
        self.asked.append(asked)
        answers = self._answers.get((asked.method, asked.path), [Answer({"message": "Not Found"}, 404)])
        return answers.pop(0) if len(answers) > 1 else answers[0]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        answer = self.server.answer(Asked(self.command, path, query, self.headers, json.loads(sent or "null")))
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PATCH = do_GET


@pytest.fixture
def github():
    server = GitHub()
    yield server
    server.shutdown()
    server.server_close()
