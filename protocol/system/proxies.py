"""The user's settings for the network: proxies, certificate authorities and package indexes."""

import configparser
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

from protocol.files.trees import digest
from protocol.secrets import LEAST_DOUBTFUL_CHARS
from protocol.secrets.redaction import Redactor

PROXY_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")  # Each also in lower case.
CA_NAMES = (
    "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT "
    "NPM_CONFIG_CAFILE AWS_CA_BUNDLE CODEX_CA_CERTIFICATE"
).split()
INDEX_NAMES = (
    "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL NPM_CONFIG_REGISTRY "
    "COREPACK_NPM_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER GOPROXY CONDA_CHANNEL_ALIAS HF_ENDPOINT"
).split()

_INDEX_ADDRESS = re.compile(r"(https?://[^\s/?,|]+)([^\s,|]*)")
_PLAIN_WORDS = re.compile(r"([a-z]{1,15}([-_.][a-z]{1,15})*)?")  # As in /artifactory/pypi-remote.


def network_settings() -> dict[str, str]:
    """This machine's, as variables. A fresh HOME would hide those in pip's and npm's own files."""
    settings = dict(_package_manager_settings())
    for name in (*PROXY_NAMES, *CA_NAMES, *INDEX_NAMES, "PIP_TRUSTED_HOST"):
        if value := _either_case(os.environ, name):
            settings[name] = value
    return {name: value for name, value in settings.items() if name not in CA_NAMES} | certificate_settings(settings)


def certificate_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """With full paths, and without those that lead nowhere."""
    paths = {name: os.path.abspath(os.path.expanduser(variables[name])) for name in CA_NAMES if variables.get(name)}
    return {name: path for name, path in paths.items() if os.path.exists(path)}


def _package_manager_settings() -> Iterator[tuple[str, str]]:
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    pip_files = [Path("/etc"), home / ".pip", home / "Library/Application Support/pip", config / "pip"]
    sources = (
        (
            "PIP_",
            [folder / "pip.conf" for folder in pip_files],
            ("index-url", "extra-index-url", "trusted-host", "cert"),
        ),
        ("NPM_CONFIG_", [Path("/etc/npmrc"), home / ".npmrc"], ("registry", "cafile")),
    )
    for prefix, files, keys in sources:
        for file in files:
            parser = configparser.RawConfigParser(strict=False, allow_no_value=True, delimiters=("=",))
            with suppress(OSError, UnicodeError, configparser.Error):
                parser.read_string("[global]\n" + file.read_text("utf-8-sig"))
                for section in filter(parser.has_section, ("global", "install")):
                    for key, value in parser.items(section):
                        if value and key.replace("_", "-") in keys:
                            yield prefix + key.upper().replace("-", "_"), " ".join(value.strip("\"'").split())


def for_a_trial(settings: Mapping[str, str]) -> dict[str, str]:
    """Those that a trial is given as they are. An index's password is a secret, which only `secrets_env` hands out."""
    return {
        name: value
        for name, value in settings.items()
        if name in CA_NAMES
        or (name in (*INDEX_NAMES, "PIP_TRUSTED_HOST") and "@" not in value and Redactor().text(value) == value)
    }


def index_secrets(*layers: Mapping[str, str]) -> dict[str, str]:
    """For a redactor: the paths of the package indexes among these variables. Some indexes take a token there."""
    found = []
    for value in (value for layer in layers for name, value in layer.items() if name.upper() in INDEX_NAMES):
        for address, rest in _INDEX_ADDRESS.findall(value):
            if path := rest.rstrip("/").removesuffix("/simple"):
                # A short path, such as /npm, is in ordinary text too. It is masked only behind its host.
                found.append(path if len(path) > LEAST_DOUBTFUL_CHARS else address + path)
                found += (part for part in re.split("[/?&=]", path) if not _PLAIN_WORDS.fullmatch(part))
    return {f"index {digest(part)}": part for part in found}


def proxy_settings(*layers: Mapping[str, str]) -> dict[str, str]:
    """In upper case. A later layer wins, whichever case it uses."""
    return {name: value for layer in layers for name in PROXY_NAMES if (value := _either_case(layer, name))}


def in_both_cases(settings: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which they read."""
    return {spelling: value for name, value in settings.items() for spelling in (name, name.lower())}


def sparing_loopback(env: dict[str, str]) -> dict[str, str]:
    """Most agents would send even their requests for Harness's gateway and relay to a proxy, tokens and all."""
    if not any(_either_case(env, f"{scheme}_PROXY") for scheme in ("HTTP", "HTTPS", "ALL")):
        return env
    given = _either_case(env, "NO_PROXY")
    spared = given if given == "*" else ",".join(filter(None, (given, "127.0.0.1")))
    return env | {"NO_PROXY": spared, "no_proxy": spared}


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    """The one that a program with this environment would take to an address. Loopback is always spared."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    parts = urlsplit(url)
    proxy = _either_case(env, f"{parts.scheme.upper()}_PROXY") or _either_case(env, "ALL_PROXY")
    spared = _either_case(env, "NO_PROXY")
    if not proxy or parts.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    if proxy_bypass_environment(parts.netloc, {"no": spared}) or _in_a_range(parts.hostname or "", spared):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _in_a_range(host: str, entries: str) -> bool:
    for entry in entries.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False


def _either_case(env: Mapping[str, str], name: str) -> str:
    return env.get(name.lower()) or env.get(name, "")
