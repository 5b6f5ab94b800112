"""The proxy variables of an agent's environment."""

from collections.abc import Mapping
from urllib.parse import urlsplit


def sparing_loopback(env: dict[str, str]) -> dict[str, str]:
    """Most agents would send even their requests for Harness's gateway and relay to a proxy, tokens and all."""
    if not any(_either_case(env, f"{scheme}_proxy") for scheme in ("http", "https", "all")):
        return env
    given = _either_case(env, "no_proxy")
    spared = given if given == "*" else ",".join(filter(None, (given, "127.0.0.1")))
    return env | {"NO_PROXY": spared, "no_proxy": spared}


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    """The one that an agent with this environment would take to an HTTPS endpoint."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    parts, proxy = urlsplit(url), _either_case(env, "https_proxy")
    if not proxy or parts.scheme != "https":
        return None
    if proxy_bypass_environment(parts.netloc, {"no": _either_case(env, "no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _either_case(env: Mapping[str, str], name: str) -> str:
    return env.get(name) or env.get(name.upper(), "")
