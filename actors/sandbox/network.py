"""What one trial may reach, from all that the user has said."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from protocol.agents.routes import route_of
from protocol.messages.runs import Agent, Isolation, WorkspaceSpec
from protocol.messages.treatments import Treatment
from protocol.system.confinement import HostRule, NetworkMode, host_rule
from protocol.system.proxies import INDEX_NAMES, for_a_trial, in_both_cases, index_secrets, proxy_settings

OWN_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0"

_URL = re.compile(r"(?:http|ws)s?://[^\s\"',|]+")
_BASE_URL_NAME = re.compile(r"(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\w*)$")


@dataclass(frozen=True, kw_only=True)
class Network:
    mode: NetworkMode = "host"
    allowed: tuple[HostRule, ...] = ()
    denied: tuple[HostRule, ...] = ()
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)  # The user's own. They may hold a password.
    settings: Mapping[str, str] = field(default_factory=dict)  # The machine's certificates and package indexes.

    @property
    def ca_file(self) -> str | None:
        return self.settings.get("SSL_CERT_FILE") or self.settings.get("NODE_EXTRA_CA_CERTS")

    @property
    def secrets(self) -> dict[str, str]:
        return index_secrets(self.settings)

    @property
    def outward(self) -> dict[str, str]:
        """The variables for what the daemon sends on the trial's behalf."""
        return {**self.settings, **self.proxies}

    @property
    def forwarded(self) -> dict[int, str]:
        """The ports of this machine's loopback that appear on the trial's too, and the host to dial for each."""
        rules = (rule for rule in self.allowed if rule.is_loopback and rule not in self.denied)
        return {rule.port: str(rule.host).partition("/")[0] for rule in rules if rule.port}

    @property
    def direct_ports(self) -> list[int]:
        """Those on which a program that takes no proxy can connect to other machines."""
        return sorted({80, 443, *(rule.port for rule in self.allowed if rule.port and not rule.is_loopback)})

    def proxy_variables(self, port: int) -> dict[str, str]:
        address = f"http://127.0.0.1:{port}"
        ours = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "ALL_PROXY": address, "NO_PROXY": OWN_LOOPBACK}
        return in_both_cases(ours)


def network_for(
    isolation: Isolation, spec: WorkspaceSpec | None, agent: Agent | None = None, treatment: Treatment | None = None
) -> Network:
    """A run with no case has this machine's network."""
    machine, case = dict(isolation.network_settings), spec.env if spec and not spec.is_foreign else {}
    own = agent.target.env | agent.secrets if agent else {}
    proxies, settings = proxy_settings(machine, own, case), for_a_trial(machine)
    if spec is None or spec.network == "host":
        return Network(proxies=proxies, settings=settings)
    servers = [server.filled(own) for server in treatment.mcp_servers.values()] if treatment else []
    urls = [text for server in servers for text in (server.url, *server.command, *server.env.values())]
    named = _rules([*urls, *(_named_by(agent) if agent else ())])
    if spec.network == "public":
        named += _rules(_index_settings(machine | own))
        # An index on loopback that the case names is one that the trial starts.
        named += [rule for rule in _rules(_index_settings(case)) if not rule.is_loopback]
    allowed = (*map(host_rule, spec.allow_hosts), *(() if spec.is_foreign else named))
    denied = tuple(map(host_rule, spec.deny_hosts))
    return Network(mode=spec.network, allowed=allowed, denied=denied, proxies=proxies, settings=settings)


def _named_by(agent: Agent) -> Iterator[str]:
    target = agent.target
    variables, route = target.env | agent.secrets, route_of(agent)
    urls = [target.base_url or "", *(value for name, value in variables.items() if _BASE_URL_NAME.search(name))]
    # What the relay reaches, the trial need not. A model on port 8000 would also take that port from the task.
    yield from (url for url in urls if not route or url != route.url)
    for before, word in zip(("", *target.args), target.args, strict=False):
        if "mcp" in f"{before} {word}".lower():
            yield word
            with suppress(OSError, ValueError):
                yield Path(word.rpartition("=")[2]).read_text()


def _index_settings(variables: Mapping[str, str]) -> list[str]:
    return [value for name, value in variables.items() if name.upper() in INDEX_NAMES]


def _rules(texts: Iterable[str]) -> list[HostRule]:
    rules = []
    for url in _URL.findall(" ".join(texts)):
        with suppress(ValueError):
            rules.append(host_rule(url))
    return rules
