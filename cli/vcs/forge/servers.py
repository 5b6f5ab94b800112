"""Which server a git remote is on, and which token that server may be sent. No token goes to any other."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cli.vcs import git
from cli.vcs.forge.client import Server
from protocol.config import Config
from protocol.config.distill import DistillConfig
from protocol.config.models import check_url
from protocol.errors import InputError

GITHUB = "https://github.com"
GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
TOKEN_VARIABLES = (*GITHUB_TOKENS, "GH_ENTERPRISE_TOKEN", "GITEA_TOKEN")

_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://(?:[^/]*@)?(?P<host>[\w.-]+|\[[\da-f:]+\])(?::(?P<port>\d+))?/"
    r"|(?:[^/@]+@)?(?P<scp_host>[\w.-]+):(?!//)/?)"
    r"(?P<prefix>(?:[\w.~-]+/)*?)(?P<name>[\w-][\w.-]*/\.?[\w-][\w.-]*?)(?:\.git)?/*",
    re.ASCII | re.IGNORECASE,
)


class Remote(NamedTuple):
    host: str
    root: str | None  # The server's web address, which an SSH remote does not tell.
    name: str  # owner/repository

    @property
    def likely_root(self) -> str:
        return self.root or f"https://{self.host}"

    @property
    def url(self) -> str:
        return f"{self.likely_root}/{self.name}"

    def is_same(self, other: "Remote") -> bool:
        same_server = self.root == other.root if self.root and other.root else self.host == other.host
        return same_server and self.name.lower() == other.name.lower()


def parse_remote(remote: str) -> Remote | None:
    """None for a folder, or anything else that is no repository on a server. Credentials are dropped."""
    match = _REMOTE.fullmatch(remote.strip())
    if not match:
        return None
    scheme, host = (match["scheme"] or "ssh").lower(), (match["host"] or match["scp_host"]).lower()
    if host in ("github.com", "www.github.com", "ssh.github.com"):
        return Remote("github.com", GITHUB, match["name"])
    port = "" if (scheme, match["port"]) in ((scheme, None), ("https", "443"), ("http", "80")) else f":{match['port']}"
    root = f"{scheme}://{host}{port}/{match['prefix']}".rstrip("/") if scheme.startswith("http") else None
    return Remote(host.strip("[]"), root, match["name"])


def server_at(address: str, token: str | None = None) -> Server:
    """GitHub by its own host names or by an address that ends in /api/v3; any other server is a Gitea."""
    try:
        check_url(address, "the forge's address")
    except ValueError as error:
        raise InputError(str(error).replace("`the forge's address`", "the forge's address")) from None
    parts = urlsplit(address.rstrip("/"))
    host, url = parts.netloc.lower(), parts._replace(netloc=parts.netloc.lower()).geturl()
    if host in ("github.com", "api.github.com") or host.endswith(".ghe.com"):
        host = host.removeprefix("api.")
        own = GITHUB_TOKENS[:1] if actions_url() not in (None, f"https://{host}") else GITHUB_TOKENS
        return Server(f"https://{host}", f"https://api.{host}", True, _checked(token) or _from_shell(own))
    if url.endswith("/api/v3"):
        return Server(url.removesuffix("/api/v3"), url, True, _checked(token) or _from_shell(["GH_ENTERPRISE_TOKEN"]))
    url = url.removesuffix("/api/v1")
    return Server(url, f"{url}/api/v1", False, _checked(token) or _from_shell(["GITEA_TOKEN"]))


def token_variable(server: Server) -> str:
    if not server.is_github:
        return "GITEA_TOKEN"
    return "GH_ENTERPRISE_TOKEN" if server.api.endswith("/api/v3") and server.url != actions_url() else "GITHUB_TOKEN"


def actions_url() -> str | None:
    return os.environ.get("GITHUB_SERVER_URL", "").rstrip("/") or None


def actions_server() -> Server | None:
    """The server whose Actions job this is. Gitea's runner sets GitHub's variables, and one of its own."""
    url, api = actions_url(), os.environ.get("GITHUB_API_URL", "").rstrip("/")
    if url is None:
        return None
    is_gitea = bool(os.environ.get("GITEA_ACTIONS")) or api.endswith("/api/v1")
    token = _from_shell(("GITEA_TOKEN", "GITHUB_TOKEN") if is_gitea else GITHUB_TOKENS)
    return Server(url, api or server_at(url).api, not is_gitea, token)


def distillers(config: Config) -> dict[str, DistillConfig]:
    """Every table of settings, by its name in the config."""
    tables = {"distill": config.distill} | {f"harness.{name}.distill": h.distill for name, h in config.harness.items()}
    return {name: table for name, table in tables.items() if table}


def remote_named(config: Config, to: str) -> Remote:
    """A [skill_repo] by its name, or a repository by its URL."""
    remote = parse_remote(config.skill_repo[to].remote if to in config.skill_repo else to)
    if remote is None and to in config.skill_repo:
        raise InputError(f"`skill_repo.{to}.remote` is not a repository on GitHub or Gitea")
    if remote is None:
        known = ", ".join(config.skill_repo) or "none"
        raise InputError(f"`to` is neither a repository's URL nor a [skill_repo] (known: {known})")
    return remote


def known_servers(config: Config, named: str | None = None, *chosen: DistillConfig) -> list[Server]:
    """The servers that the user named, those with a token first. A remote alone never adds one: anyone can set that."""
    tables = [table for table in dict.fromkeys((*chosen, *distillers(config).values())) if table.to or table.forge_url]
    servers = [server_at(_address(config, table), table.read_token()) for table in tables if table.forge_token]
    if job := actions_server():
        servers.append(job)
    # A token in the shell has no server of its own, so it goes to one only: the most deliberately named.
    address = named or os.environ.get("GITEA_URL") or (_address(config, tables[0]) if tables else None)
    servers += [server_at(address)] if address else []
    return sorted([*servers, server_at(GITHUB)], key=lambda server: server.token is None)


def server_of(remote: Remote, servers: Sequence[Server]) -> Server | None:
    for server in servers:
        if server.url == remote.root if remote.root else urlsplit(server.url).hostname == remote.host:
            return server
    return None


def require_server(remote: Remote, servers: Sequence[Server]) -> Server:
    server = server_of(remote, servers)
    if server is None:
        raise InputError(
            f"{remote.host} is sent no token until you name it: pass --forge {remote.likely_root} for a Gitea, "
            f"or --forge {remote.likely_root}/api/v3 for GitHub Enterprise Server"
        )
    return server


def _address(config: Config, table: DistillConfig) -> str:
    return table.forge_url or remote_named(config, table.to or "").likely_root


def _from_shell(names: Sequence[str]) -> str | None:
    return _checked(next((os.environ[name] for name in names if os.environ.get(name, "").strip()), None))


def _checked(token: str | None) -> str | None:
    if token and not re.fullmatch(r"[!-~]+", token.strip()):
        raise InputError("the forge token holds a space, or a character that no token has")
    return token and token.strip()


def origin_of(checkout: Path) -> Remote | None:
    return parse_remote(git.answer(checkout, "remote", "get-url", "origin") or "")
