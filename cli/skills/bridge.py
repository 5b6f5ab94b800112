"""`harness mcp`: relays each line of MCP over standard input and output to the daemon's gateway.

It leaves the protocol to the gateway, so it needs no SDK and starts at once.
"""

import base64
import http.client
import json
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from cli.client import daemon
from protocol.errors import DaemonError, HarnessError
from protocol.messages.skills import Bridge, HoldBridge, OpenBridge
from protocol.system import locations

AT_ONCE = 8
REPLY_SECONDS = 300
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

Opener = Callable[[Bridge | None], Bridge]  # Gives the gateway's address and a token, in place of any that failed.


class DaemonDoor:
    """A token from the daemon, which lives, and keeps the daemon running, while this process does."""

    def __init__(self, harness: str | None) -> None:
        self._harness = harness
        self._bridge: Bridge | None = None
        self._holder: socket.socket | None = None
        self._lock = threading.Lock()

    def open(self, failed: Bridge | None) -> Bridge:
        with self._lock:
            if self._bridge is None or self._bridge is failed or self._was_dropped():
                if self._holder:
                    self._holder.close()
                self._bridge = self._holder = None
                self._holder = daemon.connect(locations.state_dir())
                bridge = daemon.ask(OpenBridge(self._harness))
                self._holder.sendall(daemon.call_frame(1, HoldBridge(bridge.token)))
                self._bridge = bridge
            return self._bridge

    def _was_dropped(self) -> bool:
        """Checked before each call, since a dead daemon's port may be another program's by now."""
        assert self._holder
        try:
            self._holder.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True


class StdioBridge:
    def __init__(self, opener: Opener) -> None:
        self._open = opener
        self._version: str | None = None  # What `initialize` agreed on.
        self._writing = threading.Lock()

    def serve(self) -> None:
        self._open(None)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            for line in sys.stdin.buffer:
                if line.strip():
                    pool.submit(self._relay, line)

    def _relay(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return self._write(_error(PARSE_ERROR, "not JSON"))
        if not isinstance(message, dict):
            return self._write(_error(INVALID_REQUEST, "a message must be a JSON object"))
        if "id" not in message or "method" not in message:
            return None  # The gateway keeps no session, so it has no use for a notification.
        try:
            reply = self._answer(message)
        except (HarnessError, OSError, ValueError, RecursionError, http.client.HTTPException) as error:
            reply = _error(INTERNAL_ERROR, f"the skill gateway cannot be reached: {error}")
        if message["method"] == "initialize":
            self._version = _field(reply, "result", "protocolVersion")
        return self._write(reply | {"id": message["id"]})

    def _answer(self, message: dict[str, Any]) -> dict[str, Any]:
        # Cutting a JavaScript string can leave half a character, for which the gateway would refuse the whole message.
        body = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        bridge = self._open(None)
        try:
            return _post(bridge, body, self._headers(message))
        except (ConnectionError, PermissionError):  # The daemon, or one of its actors, has been restarted.
            return _post(self._open(bridge), body, self._headers(message))

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        """Over HTTP, the protocol wants these parts of a message repeated as headers."""
        name = _field(message, "params", "name") or _field(message, "params", "uri")
        headers = {
            "Mcp-Protocol-Version": _field(message, "params", "_meta", _VERSION_KEY) or self._version,
            "Mcp-Method": _field(message, "method"),
            "Mcp-Name": name and f"=?base64?{base64.b64encode(name.encode(errors='replace')).decode()}?=",
        }
        return {key: value for key, value in headers.items() if value}

    def _write(self, reply: dict[str, Any]) -> None:
        with self._writing:
            print(json.dumps(reply), flush=True)


def _post(bridge: Bridge, body: bytes, headers: dict[str, str]) -> dict[str, Any]:
    url = urlsplit(bridge.url)
    own = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with closing(http.client.HTTPConnection(url.netloc, timeout=REPLY_SECONDS)) as connection:
        connection.request("POST", url.path, body, {**headers, **own, "Authorization": f"Bearer {bridge.token}"})
        response = connection.getresponse()
        if response.status == 401:
            raise PermissionError("it does not know this token")
        if "json" not in response.getheader("Content-Type", ""):
            raise DaemonError(f"it answered {response.status} {response.reason}")
        reply: dict[str, Any] = json.load(response)
        return reply


def _field(value: object, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _error(code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
