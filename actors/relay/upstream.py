"""The relay's connection to a model's endpoint, through the user's own proxy and certificates."""

from collections.abc import Mapping

import httpx
from trio.to_thread import run_sync

from protocol.adapters.trace import Failure
from protocol.errors import OUTAGES, classify_failure, first_cause
from protocol.system.process import LaunchError
from protocol.system.proxies import proxy_for
from protocol.system.trust import NO_TRUST, trust_for


async def transport_to(url: str, env: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    if (proxy := proxy_for(url, env)) and not proxy.startswith("http"):
        raise LaunchError(f"the proxy for {url} is not an HTTP proxy; set HTTPS_PROXY to one, or NO_PROXY")
    trust = await run_sync(trust_for, env) if url.startswith("https:") else NO_TRUST
    return httpx.AsyncHTTPTransport(verify=trust, proxy=proxy)


def failure_to_reach(url: str, error: BaseException) -> Failure:
    if isinstance(error, httpx.LocalProtocolError | httpx.InvalidURL):  # These may quote the request's headers.
        return Failure(f"cannot connect to {url}: its address or a header is not valid", "setup")
    if isinstance(error, httpx.ProxyError):  # Its words are the proxy's status line.
        is_passing = classify_failure(str(error)) in ("other", *OUTAGES)
        return Failure(f"your proxy refused the connection to {url}: {error}", "transport" if is_passing else "setup")
    while not str(error) and (inner := error.__cause__ or error.__context__):  # The outer ones may have no words.
        error = first_cause(inner)
    message = f"cannot connect to {url}: {str(error) or type(error).__name__}"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return Failure(f"{message}. Name your company's certificates in SSL_CERT_FILE", "setup")
    return Failure(message, "transport")
