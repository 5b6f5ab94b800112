"""What goes into each agent's settings, and how it is found again to be taken out."""

import hashlib
import json
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cli.connect.settings import Refused, Settings, SettingsEdit, at, change, put
from protocol.adapters import ADAPTERS, claude_code, codex
from protocol.system import locations

HOOK_MODULE = "cli.connect.hook"
HOOK_SECONDS = 3
# Stop follows each response, so a session is on record even if its terminal is killed. The second name is Codex's.
EVENTS = {"Stop": "stop", "SessionEnd": "session_end"}
# Codex asks the model without the tools of a server that is not up in a second, and starting the daemon takes longer.
# The odd number tells this setting from one that the user made.
CODEX_GRACE = ("mcp_optional_startup_grace_ms", 5001)


def _for_claude_code(wanted: bool) -> list[SettingsEdit]:
    name, folder = claude_code.CONNECTED_SERVER, _folder("claude-code")
    server = {"type": "stdio", **_bridge("claude-code"), "alwaysLoad": True}

    def edit_settings(settings: Settings) -> None:
        if wanted and settings.get("disableAllHooks"):
            raise Refused("`disableAllHooks` is on, so no session could be recorded")
        _set_hooks(settings, _hook("claude-code") if wanted else None)
        allowed, rule = at(settings, "permissions", "allow", kind=list), f"mcp__{name}"
        if wanted != (rule in allowed):
            put(settings, ("permissions", "allow"), [*allowed, rule] if wanted else [r for r in allowed if r != rule])

    servers = (folder if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    return [
        *change(servers, lambda settings: _set_server(settings, "mcpServers", name, server if wanted else None)),
        *change(folder / "settings.json", edit_settings),
    ]


def _for_codex(wanted: bool) -> list[SettingsEdit]:
    folder, hook = _folder("codex"), _hook("codex") if wanted else None
    hooks_file = folder / "hooks.json"
    server = {**_bridge("codex"), "default_tools_approval_mode": "approve", "omit_tools_from": ["deferred"]}
    places_in_list: dict[str, int] = {}
    hooks = change(hooks_file, lambda settings: places_in_list.update(_set_hooks(settings, hook)))

    def edit_config(config: Settings) -> None:
        if wanted and at(config, "features").get("hooks") is False:
            raise Refused("`features.hooks` is off, so no session could be recorded")
        _set_server(config, "mcp_servers", codex.CONNECTED_SERVER, server if wanted else None)
        key, milliseconds = CODEX_GRACE
        if config.get(key, milliseconds) == milliseconds:
            put(config, (key,), milliseconds if wanted else None)
        for event, place in places_in_list.items():
            _set_trust(
                config, f"{hooks_file}:{EVENTS[event]}:", place, _codex_hash(EVENTS[event], hook) if hook else None
            )

    return [*hooks, *change(folder / "config.toml", edit_config)]


CHANGES: dict[str, Callable[[bool], list[SettingsEdit]]] = {"claude-code": _for_claude_code, "codex": _for_codex}


def _folder(adapter: str) -> Path:
    own_folder = ADAPTERS[adapter].own_folder
    assert own_folder
    moved = os.environ.get(own_folder[0])
    return Path(moved).resolve() if moved else Path.home() / own_folder[1]


def _places() -> dict[str, str]:
    """Written down, since an agent does not pass its whole environment on."""
    return {"HARNESS_CONFIG": str(locations.config_file()), "HARNESS_STATE_DIR": str(locations.state_dir())}


def _bridge(adapter: str) -> dict[str, Any]:
    return {"command": sys.executable, "args": ["-I", "-m", "cli.main", "mcp", "--harness", adapter], "env": _places()}


def _hook(adapter: str) -> dict[str, Any]:
    words = ["env", *map("=".join, _places().items()), sys.executable, "-I", "-m", HOOK_MODULE, adapter]
    # It stays quiet even once Harness is uninstalled.
    return {"type": "command", "command": f"{shlex.join(words)} 2>/dev/null || true", "timeout": HOOK_SECONDS}


def _set_server(settings: Settings, table: str, name: str, server: dict[str, Any] | None) -> None:
    at(settings, table)
    present = at(settings, table, name)
    if not present or "cli.main" in at(present, "args", kind=list):
        put(settings, (table, name), server and {**present, **server})
    elif server:
        raise Refused(f"it has another MCP server named `{name}`; rename that one")


def _set_hooks(settings: Settings, hook: dict[str, Any] | None) -> dict[str, int]:
    """Add, renew or remove the hook's own group. Gives where in each event's list that is, or was."""
    found = {}
    for event in EVENTS:
        groups = list(at(settings, "hooks", event, kind=list))
        ours = (n for n, group in enumerate(groups) if isinstance(group, dict) and HOOK_MODULE in json.dumps(group))
        place = next(ours, len(groups))
        if place < len(groups) and len(at(groups[place], "hooks", kind=list)) > 1:
            raise Refused(f"Harness's {event} hook shares a group with another; take it out by hand")
        if hook or place < len(groups):
            found[event] = place
            groups[place : place + 1] = [{"hooks": [hook]}] if hook else []
            put(settings, ("hooks", event), groups)
    return found


def _codex_hash(event: str, hook: dict[str, Any]) -> str:
    """Codex skips a hook, silently, until its config holds this."""
    identity = {"event_name": event, "hooks": [{**hook, "async": False}]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def _set_trust(config: Settings, prefix: str, place: int, trusted_hash: str | None) -> None:
    """Codex knows a hook by its place in the list, so those after a removed one take their trust along."""
    put(config, ("hooks", "state", f"{prefix}{place}:0"), trusted_hash and {"trusted_hash": trusted_hash})
    if trusted_hash:
        return
    states = at(config, "hooks", "state")
    numbers = [key.removeprefix(prefix).partition(":")[::2] for key in states if key.startswith(prefix)]
    for group, handler in sorted((int(group), handler) for group, handler in numbers):
        if group > place:
            old = f"{prefix}{group}:{handler}"
            put(config, ("hooks", "state", f"{prefix}{group - 1}:{handler}"), dict(at(config, "hooks", "state", old)))
            put(config, ("hooks", "state", old), None)
