"""Logins that are not one key in one variable: Codex's on a ChatGPT plan, and those of the clouds."""

import base64
import configparser
import json
import os
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.models.responses import MISSHAPEN

CODEX_LOGIN = "CODEX_AUTH_JSON"
GOOGLE_LOGIN = "GOOGLE_APPLICATION_CREDENTIALS_JSON"
_CODEX_FILE = ".codex/auth.json"
_CODEX_REFRESH = re.compile(r'("refresh_token"\s*:\s*)"[^"]*"')
_GOOGLE_FILE = ".config/gcloud/application_default_credentials.json"
# These secrets are files. Each is written to its place under the trial's HOME, and is not in the environment.
SECRET_FILES = {CODEX_LOGIN: _CODEX_FILE, GOOGLE_LOGIN: _GOOGLE_FILE}
# With these the agent talks to its maker at addresses that cannot be moved.
UNRELAYABLE = frozenset({"CODEX_ACCESS_TOKEN", "OPENCODE_AUTH_CONTENT"})

_CLAIMS = "https://api.openai.com/auth"
_PERSONAL_PLANS = ("free", "go", "plus", "pro", "prolite", "team")
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CLAUDE_MODELS = "ANTHROPIC_MODEL ANTHROPIC_SMALL_FAST_MODEL " + " ".join(
    f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("HAIKU", "SONNET", "OPUS")
)


class Cloud(NamedTuple):
    name: str
    adapter: str
    settings: str  # The names of its plain variables.
    secrets: tuple[str, ...] = ()
    uses_google_file: bool = False


# By the variable that turns each on.
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": Cloud(
        "Bedrock",
        "claude-code",
        f"AWS_REGION AWS_DEFAULT_REGION ANTHROPIC_BEDROCK_BASE_URL CLAUDE_CODE_SKIP_BEDROCK_AUTH {_CLAUDE_MODELS}",
        ("AWS_BEARER_TOKEN_BEDROCK", *_AWS_KEYS),
    ),
    "CLAUDE_CODE_USE_VERTEX": Cloud(
        "Vertex",
        "claude-code",
        "CLOUD_ML_REGION ANTHROPIC_VERTEX_PROJECT_ID GOOGLE_CLOUD_PROJECT ANTHROPIC_VERTEX_BASE_URL "
        f"CLAUDE_CODE_SKIP_VERTEX_AUTH {_CLAUDE_MODELS}",
        uses_google_file=True,
    ),
    "CLAUDE_CODE_USE_FOUNDRY": Cloud(
        "Foundry",
        "claude-code",
        f"ANTHROPIC_FOUNDRY_RESOURCE ANTHROPIC_FOUNDRY_BASE_URL CLAUDE_CODE_SKIP_FOUNDRY_AUTH {_CLAUDE_MODELS}",
        ("ANTHROPIC_FOUNDRY_API_KEY",),
    ),
    "GOOGLE_GENAI_USE_VERTEXAI": Cloud(
        "Vertex",
        "gemini",
        "GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_LOCATION GOOGLE_VERTEX_BASE_URL",
        ("GOOGLE_API_KEY",),
        uses_google_file=True,
    ),
    "GOOGLE_GENAI_USE_GCA": Cloud("Code Assist", "gemini", "GOOGLE_CLOUD_PROJECT", ("GOOGLE_CLOUD_ACCESS_TOKEN",)),
}


def cloud_of(adapter: str, variables: Mapping[str, str]) -> str | None:
    """The variable that sends this agent to a cloud, if one is on."""
    on = (name for name in CLOUDS if variables.get(name, "").strip().lower() in ("1", "true", "yes", "on"))
    return next((name for name in on if CLOUDS[name].adapter == adapter), None)


def cloud_settings(switch: str, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in (switch, *CLOUDS[switch].settings.split()) if variables.get(name)}


def cloud_secrets(switch: str, variables: Mapping[str, str]) -> dict[str, str]:
    """From the user's usual variables, or else from the one profile or file that those name."""
    cloud = CLOUDS[switch]
    found = {name: value for name in cloud.secrets if (value := variables.get(name, "").strip())}
    if found or variables.get(f"CLAUDE_CODE_SKIP_{cloud.name.upper()}_AUTH"):
        return found
    if cloud.uses_google_file:
        path = Path(os.path.expanduser(variables.get("GOOGLE_APPLICATION_CREDENTIALS") or f"~/{_GOOGLE_FILE}"))
        if path.is_file():
            return {GOOGLE_LOGIN: read_text(path)}
        raise InputError(f"{switch} is set, but there is no {path}. Run `gcloud auth application-default login`")
    if cloud.name == "Bedrock":
        return _aws_profile(variables)
    raise InputError(f"{switch} is set, so set {cloud.secrets[0]} too")


def _aws_profile(variables: Mapping[str, str]) -> dict[str, str]:
    path = os.path.expanduser(variables.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    profile, profiles = variables.get("AWS_PROFILE") or "default", configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):  # Their messages quote the file.
        profiles.read(path, encoding="utf-8-sig")
    if found := {name: value for name in _AWS_KEYS if (value := profiles.get(profile, name, fallback=None))}:
        return found
    raise InputError(
        f"CLAUDE_CODE_USE_BEDROCK is set, but {path} has no keys for the profile {profile}. Set "
        "AWS_BEARER_TOKEN_BEDROCK or, for a login through SSO, the variables that "
        "`aws configure export-credentials --format env` prints"
    )


def codex_login() -> dict[str, str]:
    """What `codex login` has left, if it is still good. Its refresh token is never taken: using that would spend it."""
    with suppress(InputError, *MISSHAPEN):
        login = json.loads(read_text(Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "auth.json")))
        if not login.get("tokens"):
            return {"OPENAI_API_KEY": login["OPENAI_API_KEY"].strip()}
        tokens = login["tokens"]
        if _claims(tokens["access_token"]).get("exp", float("inf")) > time.time():
            return {CODEX_LOGIN: _auth_json(tokens["id_token"], tokens["access_token"], tokens["account_id"])}
    return {}


def files_of(given: Mapping[str, str]) -> dict[str, str]:
    """The secrets that are files, by their places under HOME. No agent gets the means to refresh a Codex login."""
    files = {SECRET_FILES[name]: text for name, text in given.items() if name in SECRET_FILES}
    return {place: _CODEX_REFRESH.sub(r'\1""', text) if place == _CODEX_FILE else text for place, text in files.items()}


def is_managed(login: str) -> bool:
    """On an employer's plan, Codex fetches the workspace's policies with the real login, so it gets no stand-in."""
    with suppress(*MISSHAPEN):
        return _plan(json.loads(login)["tokens"]) not in _PERSONAL_PLANS
    return False


def _plan(tokens: Any) -> object:
    return _claims(tokens["id_token"]).get(_CLAIMS, {}).get("chatgpt_plan_type", "plus")


def codex_stand_in(login: str) -> tuple[str, dict[str, str]]:
    """A made-up login on the same plan, and the real value behind each of its parts."""
    try:
        tokens = json.loads(login)["tokens"]
        access, account = str(tokens["access_token"]), str(tokens["account_id"])
        plan = _plan(tokens)
    except MISSHAPEN:
        raise InputError(f"{CODEX_LOGIN} is not the content of Codex's auth.json") from None
    made_up_account = secrets.token_hex(16)
    claims = {"exp": int(time.time()) + 30 * 86400, _CLAIMS: {"chatgpt_plan_type": plan}}
    parts = (json.dumps({"alg": "none"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(16))
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    return _auth_json(token, token, made_up_account), {token: access, made_up_account: account}


def _auth_json(id_token: str, access_token: str, account_id: str) -> str:
    tokens = {"id_token": id_token, "access_token": access_token, "refresh_token": "", "account_id": account_id}
    return json.dumps({"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()})


def _claims(token: str) -> Any:
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
