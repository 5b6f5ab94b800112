"""Codex, read from `codex exec --json`. Its turns and running usage are only in its transcript."""

from typing import Any

import tomli_w

from protocol.adapters.base import MCP_SERVER, Adapter, Launch, Setting
from protocol.adapters.trace import Json, Trace, Turn, api_failure, count, subject_of, text
from protocol.records import Usage


class CodexTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self._last_message = ""

    def read(self, event: Json) -> None:
        match event["type"]:
            case "item.started" | "item.completed" if event["item"]["type"] != "error":  # Those are warnings.
                self.retrying = None
                self._read_item(event["item"])
            case "error":
                self.retrying = api_failure(event["message"])
            case "turn.failed":
                self.failure = api_failure(event["error"]["message"])
            case "turn.completed":
                self.total_usage, self.final = _usage(event["usage"]), self._last_message

    def _read_item(self, item: Json) -> None:
        key, failed = item["id"], item.get("status") in ("failed", "declined")
        match item["type"]:
            case "agent_message":
                self._last_message = text(item["text"])
            case "command_execution":
                self.call(key, "bash", command=item["command"], is_error=failed or bool(item.get("exit_code")))
            case "file_change":
                self.call(key, "apply_patch", subject=" ".join(c["path"] for c in item["changes"]), is_error=failed)
            case "mcp_tool_call":
                self.call(key, item["tool"], subject=subject_of(item.get("arguments")), is_error=failed)
            case "web_search" | "collab_tool_call":
                self.call(key, item.get("tool") or item["type"], subject=subject_of(item), is_error=failed)

    def read_transcript(self, entry: Json) -> None:
        payload = entry["payload"]
        if entry["type"] == "turn_context":
            self.requested_model = text(payload["model"])
        elif entry["type"] == "event_msg" and payload["type"] == "token_count" and payload.get("info"):
            # A count can be written twice, so the running total names the response.
            info = payload["info"]
            self.turns[_usage(info["total_token_usage"])] = Turn(usage=_usage(info["last_token_usage"]))


def _usage(usage: Json) -> Usage:
    read, written = count(usage.get("cached_input_tokens")), count(usage.get("cache_write_input_tokens"))
    fresh = max(0, count(usage["input_tokens"]) - read - written)
    return Usage(input=fresh, cache_read=read, cache_write=written, output=count(usage["output_tokens"]))


def launch(setting: Setting) -> Launch:
    target = setting.target
    provider = {"name": "provider", "base_url": target.base_url or "https://api.openai.com/v1", "wire_api": "responses"}
    if setting.secret_names:
        provider["env_key"] = setting.secret_names[0]
    config: dict[str, Any] = {
        "model_provider": "provider",
        "model_providers": {"provider": provider},
        "project_doc_max_bytes": 0,
        "project_root_markers": [],
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "web_search": "disabled",
        "skills": {"bundled": {"enabled": False}},
        "shell_environment_policy": {"exclude": list(setting.secret_names[:1])},
        "features": {
            "omit_skill_descriptions": False,  # Otherwise the model is shown only the skills' names.
            "unbounded_connection_retries": False,
            "plugins": False,
            "apps": False,
        },
    }
    if setting.by_search:
        server = {
            "url": setting.gateway.url,
            "http_headers": {"Authorization": f"Bearer {setting.gateway.token}"},
            "required": True,
            "omit_tools_from": ["deferred"],  # Otherwise the tools hide behind a tool search.
            "startup_timeout_sec": 60,
        }
        config["mcp_servers"] = {MCP_SERVER: server}
    argv = [
        setting.program,
        "exec",
        "--json",
        "--skip-git-repo-check",
        "--dangerously-bypass-approvals-and-sandbox",
        "--ignore-rules",
        "--strict-config",
        *([f"--model={target.model}"] if target.model else []),
        *target.args,
    ]
    return Launch(argv, home_files={".codex/config.toml": tomli_w.dumps(config)})


ADAPTER = Adapter(
    launch=launch,
    trace=CodexTrace,
    program="codex",
    install_hint="npm install -g @openai/codex",
    credentials=("OPENAI_API_KEY", "CODEX_API_KEY"),
    login_hint="Set OPENAI_API_KEY",
    base_url_variable="OPENAI_BASE_URL",
    transcript=".codex/sessions/*/*/*/rollout-*.jsonl",
    lists_tools=True,
)
