"""Requests to one forge's REST API: paging, rate limits, redirects and errors."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self, TypeVar

import httpx
import msgspec

from cli.terminal import note
from cli.text import duration
from protocol import VERSION
from protocol.errors import HarnessError
from protocol.models.api import retry_after
from protocol.secrets.redaction import Redactor

T = TypeVar("T")

RETRIES = 3
MAX_WAIT_SECONDS = 300
MAX_REDIRECTS = 5
PAGE_SIZE = 100


class ForgeError(HarnessError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None where a later attempt may fare better.
        self.exit_code = 2 if status in (401, 403, 404) else 3


@dataclass(frozen=True)
class Server:
    url: str
    api: str
    is_github: bool
    token: str | None = field(default=None, repr=False)

    def redact(self, text: str) -> str:
        return Redactor({"TOKEN": self.token or ""}).text(text, 2000)


class ForgeClient:
    def __init__(self, server: Server) -> None:
        self.server = server
        headers = {"User-Agent": f"harness/{VERSION}", "Accept": "application/json"}
        if server.is_github:
            headers |= {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        if server.token:
            headers["Authorization"] = f"{'Bearer' if server.is_github else 'token'} {server.token}"
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(60, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, reply: type[T], **query: str) -> T:
        return self._decode(self._request("GET", self._url(path, query)), reply)

    def send(self, method: str, path: str, body: object, reply: type[T]) -> T:
        """Only for writes that are safe to repeat, since a lost reply is retried."""
        return self._decode(self._request(method, self._url(path, {}), body), reply)

    def each(self, path: str, item: type[T], **query: str) -> Iterator[T]:
        for page in self.pages(path, list[item], **query):  # type: ignore[valid-type]
            yield from page

    def pages(self, path: str, reply: type[T], **query: str) -> Iterator[T]:
        size = "per_page" if self.server.is_github else "limit"
        url, seen = self._url(path, {**query, size: str(PAGE_SIZE), "page": "1"}), 0
        for following in itertools.count(2):
            response = self._request("GET", url)
            page = self._decode(response, reply)
            yield page
            seen += len(page) if isinstance(page, list) else 0
            if page and "next" in response.links:
                # Only its query is used: a Gitea behind a proxy names itself by another address.
                url = url.copy_with(query=httpx.URL(response.links["next"]["url"]).query)
            elif page and seen < _number(response, "x-total-count"):  # Some of Gitea's lists have no Link header.
                url = url.copy_set_param("page", following)
            else:
                return

    def _url(self, path: str, query: dict[str, str]) -> httpx.URL:
        return httpx.URL(self.server.api + path, params=query)

    def _request(self, method: str, url: httpx.URL, body: object = None) -> httpx.Response:
        attempt = 0
        while True:
            wait: float = 2**attempt / 2
            try:
                response = self._follow(method, url, body)
            except httpx.HTTPError as error:
                problem = f"{self.server.url} cannot be reached: {str(error) or type(error).__name__}"
            else:
                if response.is_success:
                    return response
                problem = f"{method} {url.copy_with(query=None)} answered {response.status_code}: {_message(response)}"
                if (limit := rate_limit_wait(response, attempt)) is not None:
                    wait, problem = limit, f"{problem} (a rate limit, for another {duration(limit)})"
                elif not response.is_server_error:
                    raise ForgeError(self.server.redact(problem + self._advice(response)), response.status_code)
            if attempt == RETRIES or wait > MAX_WAIT_SECONDS:
                raise ForgeError(self.server.redact(problem))
            if wait > 5:
                note(f"Waiting {duration(wait)} for {self.server.url}'s rate limit")
            time.sleep(wait)
            attempt += 1

    def _follow(self, method: str, url: httpx.URL, body: object) -> httpx.Response:
        """A renamed repository redirects. Left to httpx, a POST would become a GET that succeeds and does nothing."""
        for _ in range(MAX_REDIRECTS):
            response = self._http.request(method, url, json=body)
            moved = response.next_request.url if response.next_request else None
            if moved is None or (moved.scheme, moved.netloc) != (url.scheme, url.netloc):
                break
            url = moved
        return response

    def _advice(self, response: httpx.Response) -> str:
        if response.is_redirect:
            return f"; it redirects to {response.headers.get('location')}, which is not followed"
        if response.status_code not in (401, 403, 404):
            return ""
        if not self.server.token:
            return "; no token was sent"
        if response.status_code == 401:
            return "; the token is wrong or has expired"
        needs = response.headers.get("x-accepted-github-permissions")
        return f"; the token needs {needs}" if needs else "; check the name, and that the token has access"

    def _decode(self, response: httpx.Response, reply: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=reply)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            kind = "GitHub" if self.server.is_github else "Gitea"
            problem = f"{response.url.copy_with(query=None)} gave a reply that is not {kind}'s: {error}"
            raise ForgeError(self.server.redact(problem)) from None


def rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """The seconds to wait if this is a rate limit, in the order that GitHub documents."""
    if response.status_code not in (403, 429):
        return None
    if (asked := retry_after(response.headers)) is not None:
        return asked
    if response.headers.get("x-ratelimit-remaining") == "0" and (reset := _number(response, "x-ratelimit-reset")):
        return max(0.0, reset - time.time()) + 1
    return 60.0 * 2**attempt if response.status_code == 429 or "rate limit" in response.text.lower() else None


def _number(response: httpx.Response, header: str) -> int:
    value: str = response.headers.get(header, "")
    return int(value) if value.isdecimal() else 0


class _Failure(msgspec.Struct):
    message: str
    errors: list[str | dict[str, object]] | None = None


def _message(response: httpx.Response) -> str:
    try:
        failure = msgspec.json.decode(response.content, type=_Failure)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return response.reason_phrase
    details = [
        e if isinstance(e, str) else e.get("message") or f"{e.get('field')} {e.get('code')}"
        for e in failure.errors or []
    ]
    return " ".join("; ".join(map(str, [failure.message or response.reason_phrase, *details])).split())
