"""The one client for OpenAI-compatible endpoints."""

import email.utils
import functools
import os
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
import trio

from protocol.errors import OUTAGES, ModelApiError, classify_failure
from protocol.models.dialects.chat import chat_usage
from protocol.models.prices import Price, price
from protocol.models.replies import without_thinking
from protocol.models.responses import MISSHAPEN, dollars
from protocol.records import Usage
from protocol.secrets.redaction import Redactor
from protocol.system.proxies import certificate_settings
from protocol.system.trust import NO_TRUST, trust_for

T = TypeVar("T")

MAX_RETRY_AFTER_SECONDS = 120

RATE_LIMIT_SECONDS = 75  # Limits are counted by the minute, so a 429 is waited out for longer than that.
TOKEN_CAP_REACHED = "the model used up `max_tokens` before it answered (finish_reason: length); raise that cap"
_parsed = functools.lru_cache(httpx.URL)


class Completion(NamedTuple):
    text: str
    model: str | None
    usage: Usage | None
    cost_usd: float | None = None  # As a gateway gave it.
    is_cut_off: bool = False
    refusal: str | None = None

    @property
    def ran_out(self) -> bool:
        """It reached its token cap with no word of an answer."""
        return self.is_cut_off and not without_thinking(self.text).strip()

    def cost(self, asked_for: str, base_url: str, prices: Mapping[str, Price]) -> float | None:
        if self.cost_usd is not None or self.usage is None:
            return self.cost_usd
        cost = price(self.usage, (self.model, asked_for), prices, base_url)
        return cost.usd if cost else None


class _Message(msgspec.Struct):
    content: Any = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _ChatReply(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    usage: dict[str, Any] | None = None


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """None is ever sent back, and reading them takes a tenth of a request's time."""


class _Client(httpx.AsyncClient):
    cookies = _NoCookies()  # type: ignore[override]


class ModelApi(trio.abc.AsyncResource):
    def __init__(
        self, base_url: str, api_key: str | None, *, timeout: float = 180, retries: int = 3, retry_timeouts: bool = True
    ) -> None:
        self.base_url = base_url.rstrip("/")
        self._retries = retries
        self._passing = OUTAGES if retry_timeouts else ("quota", "transport")
        self._cap_key = "max_tokens"
        self._takes_schema = True
        self._timeout = timeout
        self._redactor = Redactor({"API_KEY": api_key or ""})
        trust = NO_TRUST if base_url.startswith("http:") else trust_for(certificate_settings(os.environ))
        self._new_client = functools.partial(
            _Client,
            headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else {},
            timeout=httpx.Timeout(None, connect=10),
            verify=trust,
        )
        # One for each request under way. A shared pool polls all its connections at each request, at twice the cost.
        self._idle = [self._new_client()]

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def chat(
        self, model: str, messages: Sequence[object], *, schema: Mapping[str, object] | None = None, **options: object
    ) -> Completion:
        """Where the endpoint refuses a `schema`, or knows `max_tokens` by its newer name, it is asked again to suit."""
        while True:
            cap_key, sends_schema = self._cap_key, bool(schema) and self._takes_schema
            body = {cap_key if name == "max_tokens" else name: value for name, value in options.items()}
            body |= {"model": model, "messages": messages}
            if sends_schema:
                form = {"name": "reply", "strict": True, "schema": schema}
                body["response_format"] = {"type": "json_schema", "json_schema": form}
            try:
                return _completion(*await self._post("chat/completions", body, _ChatReply))
            except ModelApiError as error:
                if error.error_class != "other":
                    raise
                if "max_tokens" in body and "max_completion_tokens" in str(error):
                    self._cap_key = "max_completion_tokens"
                elif sends_schema:
                    self._takes_schema = False
                else:
                    raise

    async def post(self, path: str, body: object, reply: type[T]) -> T:
        return (await self._post(path, body, reply))[0]

    async def _post(self, path: str, body: object, reply: type[T]) -> tuple[T, httpx.Headers]:
        """Send one request, and again after a failure that may pass, waiting as long as the server asks."""
        attempt, started = 0, trio.current_time()
        while True:
            try:
                return await self._post_once(f"{self.base_url}/{path}", body, reply)
            except ModelApiError as error:
                asked = error.retry_after
                wait = min(2**attempt, 30) * random.uniform(0.25, 0.5) if asked is None else asked
                may_pass = error.error_class in self._passing and wait <= MAX_RETRY_AFTER_SECONDS
                is_limited = self._retries and error.error_class == "quota" and asked != 0
                waits_it_out = is_limited and trio.current_time() - started < RATE_LIMIT_SECONDS
                if not may_pass or (attempt >= self._retries and not waits_it_out):
                    raise
            attempt += 1
            await trio.sleep(wait)

    async def _send(self, url: str, body: object) -> httpx.Response:
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.send(httpx.Request("POST", _parsed(url), headers=client.headers, json=body))
        finally:
            self._idle.append(client)

    async def _post_once(self, url: str, body: object, reply: type[T]) -> tuple[T, httpx.Headers]:
        try:
            with trio.fail_after(self._timeout):
                response = await self._send(url, body)
        except trio.TooSlowError:
            raise ModelApiError(f"{url} did not answer in {self._timeout:g} s", "timeout") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self._redactor.text(str(error) or type(error).__name__, 300)
            raise ModelApiError(f"{url} cannot be reached: {cause}", "transport") from None
        response.stream = httpx.ByteStream(b"")  # The old one points back, and that cycle would hold every reply.
        if not response.is_success:
            message = f"{url} answered {response.status_code}: {self._redactor.text(response.text.strip(), 300)}"
            error_class = classify_failure(response.text, response.status_code)
            raise ModelApiError(message, error_class, retry_after(response.headers))
        try:
            return msgspec.json.decode(response.content, type=reply), response.headers
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelApiError(f"{url} gave a reply that is not the API's: {error}", "transport") from None


def _completion(reply: _ChatReply, headers: httpx.Headers) -> Completion:
    choice = reply.choices[0] if reply.choices else _Choice(_Message())
    content, refusal = choice.message.content, choice.message.refusal or None
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    if choice.finish_reason == "content_filter":
        refusal = refusal or "its content filter stopped the answer"
    usage = cost = None
    with suppress(*MISSHAPEN):
        usage = chat_usage(reply.usage) if reply.usage else None
    with suppress(*MISSHAPEN):  # A gateway gives 0 for a model that it has no price for.
        cost = dollars(headers.get("x-litellm-response-cost") or (reply.usage or {}).get("cost")) or None
    text = content if isinstance(content, str) else ""
    return Completion(text, reply.model, usage, cost, choice.finish_reason == "length", refusal)


def retry_after(headers: httpx.Headers) -> float | None:
    """The seconds that the server asks for, given as milliseconds, as seconds or as a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    value = headers.get("retry-after", "")
    try:
        return max(0.0, float(value))
    except ValueError:
        date = email.utils.parsedate_tz(value)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
