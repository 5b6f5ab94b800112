"""Stands between one run's agent and its model API.

It holds the key, so the agent has no way around it, and it is the record of what was sent, answered and spent.
"""

import dataclasses
import json
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from actors.relay.answer import Answer
from actors.relay.exposure import Exposure
from actors.relay.upstream import failure_to_reach, transport_to
from actors.relay.waiting import Outage, Patience, Waited, seconds_asked
from actors.runtime.http import serve_http
from actors.runtime.lines import MAX_LINE_BYTES
from protocol.adapters import ADAPTERS
from protocol.adapters.trace import Failure, Trace, api_failure
from protocol.agents.routes import Route, behind_relay
from protocol.errors import OUTAGES, classify_failure
from protocol.messages.runs import Agent
from protocol.models.dialects import DIALECTS
from protocol.models.dialects.base import Dialect, error_in
from protocol.models.responses import MISSHAPEN
from protocol.secrets.redaction import Redactor

MAX_BROKEN_ANSWERS = 4  # In a row. Each may be paid for, and OpenCode asks again without end.
PRELUDE_SECONDS = 10  # How long the empty start of an answer is held, in case a rate limit follows it.
LEAST_MASKED_IN_ANSWERS = 12  # A shorter key is a placeholder such as "ollama", which a model may well write.

_EXTRA_USAGE_HEADER = "anthropic-ratelimit-unified-overage-in-use"
_TIMEOUTS = {"connect": 10, "read": 600}
_NOT_FORWARDED = frozenset(
    b"host connection keep-alive transfer-encoding content-length content-encoding accept-encoding date server "
    b"location".split()  # A redirect would lead the agent around the relay.
)
_VERSION = re.compile(r"(/v\d\w*)?(.*)", re.DOTALL)
_OFFERS_TOOLS = re.compile(rb'"tools"\s*:\s*\[\s*\{')  # In a string, its quotes would be escaped.
_HAS_HISTORY = re.compile(rb'"role"\s*:\s*"(assistant|model)"')
_KEEP_ALIVE = re.compile(rb'(\s|:.*\n|event: *ping|data: *\{"type": *"ping"\})*+')


@dataclass(eq=False)
class _Call:
    """One request of the agent's, however often it has to be sent."""

    url: str
    headers: list[tuple[bytes, bytes]]
    content: bytes
    dialect: Dialect | None  # None if it asks for no answer.
    is_aside: bool  # It is no step of the task, like a title for the session, so the task may survive its failure.
    send: Any
    heard_at: float = field(default_factory=trio.current_time)  # When the endpoint last showed life.
    has_begun: bool = False  # The agent has part of a response, so it is too late to ask again.

    @property
    def silence(self) -> float:
        return max(0.0, trio.current_time() - self.heard_at)

    async def pass_on(self, head: Mapping[str, object], data: bytes) -> None:
        if not self.has_begun:
            self.has_begun = True
            await self.send(head)
        if data:
            await self.send({"type": "http.response.body", "body": data, "more_body": True})


class ModelRelay:
    def __init__(
        self,
        agent: Agent,
        route: Route,
        trace: Trace,
        *,
        on_news: Callable[[], None],
        objection: Callable[[], Awaitable[str | None]],
        exposure: Exposure | None = None,
        usage_limit_seconds: float = 0,
        has_tools: bool = True,
    ) -> None:
        """`objection` is asked before each request. A usage limit that resets within its seconds is waited out."""
        self.requests = 0
        self.answered_at: float | None = None  # When the model last finished, if it has not been asked again since.
        self.rate_limits = 0
        self.waited = Waited()
        self.waiting_for: str | None = None
        self.resets_at: float | None = None
        self.gave_up = False  # An outage outlasted the wait.
        self.failure: Failure | None = None  # Of the latest request.
        self.fault: Failure | None = None  # Nothing that the agent does after this can be scored.
        self.mismatch: str | None = None
        self.missing: str | None = None
        self._agent, self._route, self._trace = agent, route, trace
        self._on_news, self._objection, self._exposure = on_news, objection, exposure
        self._usage_limit_seconds = usage_limit_seconds
        # Only an agent that offers tools for its task can be told to be asking something aside, by their absence.
        self._may_ask_aside = has_tools and agent.target.adapter not in ("chat", "jsonl")
        self._pin = agent.target.model_pin
        self._prefix = f"/{secrets.token_hex(12)}"
        self._calls: set[_Call] = set()
        self._abandoned_seconds = 0.0
        self._longest_silence = 0.0  # Of those that did end.
        self._broken_answers = 0
        self._patience: Patience | None = None  # With the outage that is going on.

    @asynccontextmanager
    async def serving(self, listener: socket.socket, port: int, outward: Mapping[str, str]) -> AsyncIterator[Agent]:
        """Gives the agent as it is to be launched. `outward` has the machine's proxies and certificates."""
        agent, real = behind_relay(self._agent, self._route, f"http://127.0.0.1:{port}{self._prefix}")
        self._real = {stand_in.encode(): value.encode() for stand_in, value in real.items()}
        # All tokens of the form header.claims.signature begin alike.
        keys = [value.rpartition(".")[2] if value.startswith("eyJ") else value for value in real.values()]
        self._in_errors = Redactor({f"API_KEY_{n}": key for n, key in enumerate(keys)})
        self._in_answers = self._in_errors if all(len(key) >= LEAST_MASKED_IN_ANSWERS for key in keys) else Redactor()
        self._transport = await transport_to(
            self._route.url, {**outward, **self._agent.target.env, **self._agent.secrets}
        )
        async with self._transport, trio.open_nursery() as nursery:
            nursery.start_soon(serve_http, self._on_request, listener)
            yield agent
            nursery.cancel_scope.cancel()

    def silent_seconds(self) -> float:
        """How long the endpoint has kept the agent waiting with no sign of life. 0 if that is only its usual pace."""
        under_way = max((call.silence for call in self._calls), default=0)
        seconds = self._abandoned_seconds + under_way
        return seconds if seconds > 2 * self._longest_silence else 0

    async def _on_request(self, scope: Any, receive: Any, send: Any) -> None:
        version, path = _VERSION.findall(scope["path"].removeprefix(self._prefix))[0]
        spoken = [ADAPTERS[self._agent.target.adapter].api or "chat"] if self._pin else list(DIALECTS)
        dialects = [DIALECTS[name] for name in spoken]
        dialect = next((each for each in dialects if re.fullmatch(each.answer_path, path)), None)
        is_known = dialect or any(each.other_path and re.fullmatch(each.other_path, path) for each in dialects)
        if not (scope["path"].startswith(self._prefix) and is_known and scope["method"] == "POST"):
            return await _refusal(404, "the relay passes on only requests to the model")(scope, receive, send)
        try:
            content = await _read_all(Request(scope, receive).stream())
            is_step = not self._may_ask_aside or _offers_tools(content)
            is_aside = not (dialect and (is_step or _HAS_HISTORY.search(content)))
            if self._pin:
                body = {key: value for key, value in json.loads(content).items() if key not in ("models", "fallbacks")}
                content = json.dumps(body | self._pin.request_fields()).encode()
            if dialect and self._exposure and self._exposure.ends_run:
                self._exposure.look_in(content, is_aside=is_aside)
            objection = "the model's pin was broken" if self.mismatch or self.missing else await self._objection()
        except (*MISSHAPEN, ClientDisconnect):
            objection = "the request is not the API's, or is over 32 MiB"
        if objection:
            return await _refusal(400, objection)(scope, receive, send)
        query = f"?{scope['query_string'].decode('latin-1')}" if scope["query_string"] else ""
        url = self._route.url_of(version, path) + query
        call = _Call(url, self._headers(scope["headers"]), content, dialect, is_aside, send)
        self.requests += 1
        self.answered_at = self.answered_at if is_aside else None
        self._calls.add(call)
        refusal = None
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_on_disconnect, call, receive, nursery.cancel_scope)
                refusal = await self._forward(call)
                nursery.cancel_scope.cancel()
        finally:
            self._calls.discard(call)
            if dialect and self._exposure:  # Only now, when it keeps nobody waiting.
                with suppress(*MISSHAPEN):
                    self._exposure.look_in(content, is_aside=is_aside)
            self._on_news()
        return await refusal(scope, receive, send) if refusal else None

    async def _cancel_on_disconnect(self, call: _Call, receive: Any, scope: trio.CancelScope) -> None:
        """The model is not left writing, at a cost, for an agent that has stopped listening."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._abandoned_seconds += 0 if call.is_aside else call.silence
        scope.cancel()

    def _headers(self, given: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        headers = [(name, value) for name, value in given if name not in _NOT_FORWARDED]
        for stand_in, real in self._real.items():
            headers = [(name, value.replace(stand_in, real)) for name, value in headers]
        return headers

    async def _forward(self, call: _Call) -> Response | None:
        """Send it until the endpoint takes it. Gives the refusal to send, where no response has been passed on."""
        patience = None
        while True:
            began = trio.current_time()
            outage = await self._try(call)
            if not isinstance(outage, Outage):
                return outage
            patience = patience or Patience(self._agent.target.outage_seconds, self._usage_limit_seconds)
            if not call.is_aside:  # An agent that tires of waiting asks again, and that is still the same outage.
                patience = self._patience = self._patience or patience
            failure, pause = outage.failure, patience.next_pause(outage)
            self.rate_limits += outage.is_rate_limit
            if not call.is_aside:
                self.failure, self.waiting_for = failure, None if pause is None else failure.message
                is_usage_limit = outage.seconds and patience.is_usage_limit(outage)
                self.resets_at = time.time() + (outage.seconds or 0) if is_usage_limit else None
            if pause is None:
                if not call.is_aside:
                    self.gave_up, self.fault = True, failure
                return _refusal(400, failure.message)
            self._on_news()
            call.heard_at = trio.current_time() + pause
            await self.waited.pause(pause, trio.current_time() - began)
            if objection := await self._objection():
                return _refusal(400, objection)

    async def _try(self, call: _Call) -> Outage | Response | None:
        was_taken = False
        try:
            request = httpx.Request(
                "POST", call.url, headers=call.headers, content=call.content, extensions={"timeout": _TIMEOUTS}
            )
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                kept = [(name.lower(), self._in_errors.known(value)) for name, value in response.headers.raw]
                kept = [(name, value) for name, value in kept if name not in _NOT_FORWARDED]
                start = {"type": "http.response.start", "status": response.status_code, "headers": kept}
                if response.is_success and call.dialect:
                    if not call.is_aside:
                        self.failure = self.waiting_for = self.resets_at = self._patience = None
                    was_taken = True
                    self._trace.on_extra_usage |= response.headers.get(_EXTRA_USAGE_HEADER) == "true"
                    ended = await self._pass_on_answer(response, start, call, call.dialect)
                    if isinstance(ended, Outage):
                        return ended
                    await call.pass_on(start, b"")
                    if not ended:
                        return None
                else:
                    said = self._in_errors.known(await _read_all(response.aiter_bytes()))
                    if call.dialect and (outage := self._note_refusal(response, said, call)):
                        return outage
                    await call.pass_on(start, said)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            failure = failure_to_reach(self._route.url, error)
            if call.dialect and not was_taken and failure.error_class in OUTAGES:
                return Outage(failure)
            if not call.is_aside:
                self._broke(failure)
            # A response that has begun is left unfinished, so that the agent sees it break too.
            return None if call.has_begun else _refusal(502, failure.message)
        await call.send({"type": "http.response.body"})
        return None

    def _note_refusal(self, response: httpx.Response, body: bytes, call: _Call) -> Outage | None:
        """An outage is waited out. Any other refusal is for the agent, which may have a way on, as by compacting."""
        status, said = response.status_code, body.decode(errors="replace").strip()
        message, error_class = f"{self._route.url} answered {status}: {said}", classify_failure(said, status)
        if error_class == "refusal" and not said.startswith(("{", "[")):  # No model's API wrote that.
            error_class = "setup"
        if error_class in OUTAGES and status != 501:
            return Outage(Failure(message, error_class), status in (429, 529), seconds_asked(response.headers, body))
        if error_class == "auth" and self._agent.target.subscription_in(self._agent.secrets) and not self._pin:
            message = (
                f"{self._route.key_name} has expired, or is not taken through a relay. Log in again, or set "
                f"`relay = false` in an [eval_target]. {message}"
            )
        if not call.is_aside:
            self.failure = Failure(message, error_class)
            self.waiting_for = self.resets_at = self._patience = None
            if status == 401:  # Agents try a bad key for minutes.
                self.fault = self.failure
        return None

    async def _pass_on_answer(
        self, response: httpx.Response, head: Mapping[str, object], call: _Call, dialect: Dialect
    ) -> Outage | bool:
        """Under a pin, nothing goes on until the response has named its model: the agent never obeys another.

        False if it stopped short without saying why. Left unfinished, it cannot be taken for a whole answer.
        Providers also report an outage under the status 200, in place of the answer. That is waited out like any other.
        """
        answer, pin, held = Answer(dialect, response.headers, is_aside=call.is_aside), self._pin, bytearray()
        key, error, outage, began = object(), None, None, trio.current_time()

        def note(data: bytes) -> None:
            nonlocal error, outage
            turn = answer.turn
            held.extend(self._in_answers.known(data))
            if (turn.model or turn.usage) and turn != self._trace.responses.get(key):
                self._trace.responses[key] = turn
                self._on_news()
            if answer.error and not error:  # Noted at once, since the agent may hang up on it.
                error = self._in_errors.known(answer.error.encode()).decode(errors="replace")
                failure = api_failure(f"{self._route.url} failed in mid-answer: {error}")
                is_rate_limit = failure.error_class == "quota" or "overloaded" in error
                if failure.error_class in OUTAGES and not (answer.has_content or call.has_begun):
                    outage = Outage(failure, is_rate_limit, seconds_asked(response.headers, error.encode()))
                    self._trace.responses.pop(key, None)  # Or a long wait would run the trial into its cost cap.
                else:
                    self.rate_limits += is_rate_limit
                    if not call.is_aside:
                        self._broke(failure)
            elif answer.is_whole and not (error or call.is_aside):
                self._broken_answers, self.answered_at = 0, trio.current_time()
            if pin:
                self.mismatch = self.mismatch or pin.mismatch(turn.model, turn.provider)

        def unnamed() -> str | None:
            return pin.missing(answer.turn.model, answer.turn.provider) if pin else None

        if pin and response.headers.get("x-litellm-attempted-fallbacks", "0") != "0":
            other = response.headers.get("x-litellm-model-group", "another model")
            self.mismatch = f"the model is pinned to {pin.model}, but the gateway fell back to {other}"
        async with aclosing(response.aiter_bytes()) as chunks, self._guessing(key, answer, call):  # type: ignore[type-var]
            async for chunk in chunks:
                if not _KEEP_ALIVE.fullmatch(chunk):
                    self._longest_silence = max(self._longest_silence, call.silence)
                    call.heard_at = trio.current_time()
                note(answer.add(chunk))
                if self.mismatch or outage:
                    return outage or True
                is_due = answer.has_content or error or trio.current_time() - began > PRELUDE_SECONDS
                if is_due and not unnamed():
                    await call.pass_on(head, bytes(held))
                    held.clear()
            note(answer.finish())
        if outage:
            return outage
        if error and unnamed():  # No model answered, so the pin is not broken. The agent gets the failure alone.
            held[:] = b"".join(s for s in held.splitlines(True) if not s.startswith(b"data:") or error_in(bytes(s)))
        else:
            self.missing = self.missing or unnamed()
        if self.mismatch or self.missing:
            return True
        if not (answer.is_whole or error or call.is_aside):
            kind = response.headers.get("content-type", "no content type")[:100]
            self._broke(Failure(f"{self._route.url} answered 200 ({kind}), but gave no whole answer", "transport"))
        await call.pass_on(head, bytes(held))
        return answer.is_whole or bool(error)

    @asynccontextmanager
    async def _guessing(self, key: object, answer: Answer, call: _Call) -> AsyncIterator[None]:
        """An answer that has begun is billed, however it ends. If it never says what it used, that is guessed."""
        try:
            yield
        finally:
            is_counted = answer.is_whole and answer.turn.usage
            if answer.has_begun and not is_counted and not call.is_aside:
                self._trace.responses[key] = dataclasses.replace(answer.turn, guess=answer.guess(len(call.content)))

    def _broke(self, failure: Failure) -> None:
        self.failure = failure
        self._broken_answers += 1
        if self._broken_answers >= MAX_BROKEN_ANSWERS or failure.error_class == "setup":
            self.fault = failure


def _offers_tools(request: bytes) -> bool:
    first = request.find(b'"tools"')  # Much quicker than the pattern's own search.
    return first >= 0 and _OFFERS_TOOLS.search(request, first) is not None


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": {"type": "api_error", "message": message}}, status)


async def _read_all(chunks: Any) -> bytes:
    data = bytearray()
    async with aclosing(chunks):
        async for chunk in chunks:
            data += chunk
            if len(data) > MAX_LINE_BYTES:
                raise ValueError("the body is over 32 MiB")
    return bytes(data)
