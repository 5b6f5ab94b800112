"""The one client for OpenAI-compatible endpoints."""

import email.utils
import functools
import random
import ssl
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeVar

import httpx
import msgspec
import trio

from protocol.errors import ErrorClass, ModelApiError
from protocol.records import Usage
from protocol.redaction import Redactor

T = TypeVar("T")

MAX_RETRY_AFTER_SECONDS = 120

_parsed = functools.lru_cache(httpx.URL)


class Completion(NamedTuple):
    text: str
    model: str | None
    usage: Usage | None


class _Message(msgspec.Struct):
    content: Any = None


class _Choice(msgspec.Struct):
    message: _Message


class _CachedTokens(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _CachedTokens | None = None

    def normalized(self) -> Usage | None:
        if self.prompt_tokens is None:
            return None
        cached = (self.prompt_tokens_details and self.prompt_tokens_details.cached_tokens) or 0
        return Usage(input=max(0, self.prompt_tokens - cached), cache_read=cached, output=self.completion_tokens or 0)


class _ChatReply(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None


def classify_status(status: int) -> ErrorClass:
    if status in (401, 403):
        return "auth"
    if status == 404:
        return "setup"  # An unknown model, or a wrong base URL.
    if status == 429:
        return "quota"
    return "transport" if status >= 500 or status == 408 else "other"


class ModelApi:
    def __init__(
        self, base_url: str, api_key: str | None, *, timeout: float = 180, retries: int = 3, retry_timeouts: bool = True
    ) -> None:
        self.base_url = base_url.rstrip("/")
        self._retries = retries
        self._passing = ("quota", "transport", "timeout") if retry_timeouts else ("quota", "transport")
        self._timeout = timeout
        self._redactor = Redactor({"API_KEY": api_key or ""})
        # Loading the certificates takes 40 ms, which plain HTTP need not pay. A context without them trusts nobody.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if base_url.startswith("http:") else httpx.create_ssl_context()
        self._new_client = functools.partial(
            httpx.AsyncClient,
            headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else {},
            timeout=httpx.Timeout(None, connect=10),
            verify=trust,
        )
        # One for each request under way. A shared pool polls all its connections at each request, at twice the cost.
        self._idle = [self._new_client()]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def chat(self, model: str, messages: Sequence[dict[str, str]], **options: object) -> Completion:
        reply = await self.post("chat/completions", {**options, "model": model, "messages": messages}, _ChatReply)
        content = reply.choices[0].message.content if reply.choices else None
        if isinstance(content, list):
            content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
        usage = reply.usage.normalized() if reply.usage else None
        return Completion(content if isinstance(content, str) else "", reply.model, usage)

    async def post(self, path: str, body: object, reply: type[T]) -> T:
        """Send one request, and again after a failure that may pass, waiting as long as the server asks."""
        attempt = 0
        while True:
            try:
                return await self._post_once(f"{self.base_url}/{path}", body, reply)
            except ModelApiError as error:
                wait = error.retry_after if error.retry_after is not None else 2**attempt * random.uniform(0.25, 0.5)
                may_pass = error.error_class in self._passing and wait <= MAX_RETRY_AFTER_SECONDS
                if attempt == self._retries or not may_pass:
                    raise
            attempt += 1
            await trio.sleep(wait)

    async def _send(self, url: str, body: object) -> httpx.Response:
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.send(httpx.Request("POST", _parsed(url), headers=client.headers, json=body))
        finally:
            self._idle.append(client)

    async def _post_once(self, url: str, body: object, reply: type[T]) -> T:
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
            raise ModelApiError(message, classify_status(response.status_code), retry_after(response.headers))
        try:
            return msgspec.json.decode(response.content, type=reply)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelApiError(f"{url} gave a reply that is not the API's: {error}", "transport") from None


def retry_after(headers: httpx.Headers) -> float | None:
    """The seconds that a Retry-After header asks for, given as a number or as a date."""
    value = headers.get("retry-after", "")
    try:
        return max(0.0, float(value))
    except ValueError:
        date = email.utils.parsedate_tz(value)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
