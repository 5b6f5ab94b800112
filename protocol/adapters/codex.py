"""Codex, read from `codex exec --json`. Its turns and running usage are only in its transcript."""

import json
import shlex
from typing import Any

import tomlkit

from protocol.adapters.base import Adapter, Launch, LaunchContext
from protocol.adapters.mcp_servers import McpServer
from protocol.adapters.trace import Trace, api_failure, subject_of
from protocol.files.trees import File
from protocol.models.logins import CODEX_LOGIN
from protocol.models.questions import Asking, Question
from protocol.models.responses import Json, Turn, count, text, usage_within
from protocol.records import Usage

CONNECTED_SERVER = "harness"  # The name that `harness connect` gives the bridge.
RUN_SERVER = "harness_run"

_PROXY_VARIABLES = [name for word in ("http", "https", "no") for name in (f"{word}_proxy", f"{word}_proxy".upper())]


class CodexTrace(Trace):
    _last_message = ""

    def read(self, event: Json) -> None:
        match event["type"]:
            case "thread.started":
                self.session_id = text(event["thread_id"])
            case "item.started" | "item.completed" if event["item"]["type"] != "error":  # Those are warnings.
                self.retrying = None
                # The ids start anew with each message of a conversation.
                self._read_item((self.replies, event["item"]["id"]), event["item"])
            case "error":
                self.retrying = api_failure(event["message"])
            case "turn.failed":
                self.failure = api_failure(event["error"]["message"])
            case "turn.completed":
                self.total_usage, self.final = _usage(event["usage"]), self._last_message
                self._last_message = ""

    def _read_item(self, key: object, item: Json) -> None:
        """Its output spells their types in snake case, and its transcript in camel case."""
        failed = item.get("status") in ("failed", "declined")
        match item["type"]:
            case "agent_message":
                self._last_message = text(item["text"])
                self.said(key, self._last_message)
            case "command_execution" | "CommandExecution" as kind:
                command = item["command"] if kind == "command_execution" else shlex.join(item["command"])
                self.call(key, "bash", command=command, is_error=failed or bool(item.get("exit_code")))
                self.answered(key, item.get("aggregated_output"))
            case "file_change" | "FileChange" as kind:
                paths = (change["path"] if kind == "file_change" else change for change in item["changes"])
                self.call(key, "apply_patch", subject=" ".join(paths), is_error=failed)
            case "mcp_tool_call" | "McpToolCall" as kind:
                name = f"mcp__{item['server']}__{item['tool']}" if item.get("server") else item["tool"]
                self.call(key, name, arguments=item.get("arguments"), is_error=failed)
                if kind == "mcp_tool_call" and isinstance(result := item.get("result") or item.get("error"), dict):
                    self.answered(key, result.get("content") or result.get("message"))
            case "web_search" | "WebSearch":
                self.call(key, "web_search", subject=subject_of(item), is_error=failed)
            case "collab_tool_call":
                self.call(key, item.get("tool") or item["type"], subject=subject_of(item), is_error=failed)

    def read_transcript(self, entry: Json) -> None:
        payload = entry["payload"]
        by_subagent = self._source in self._subagent_sources
        if entry["type"] == "session_meta" and "subagent" in str(payload.get("source")):
            self._subagent_sources.add(self._source)
        elif entry["type"] == "turn_context" and not by_subagent:
            self.requested_model = text(payload["model"])
        elif entry["type"] == "event_msg" and payload["type"] == "token_count" and payload.get("info"):
            # A count can be written twice, so the running total names the response. After a compaction it says 0.
            info = payload["info"]
            turn = Turn(usage=_usage(info["last_token_usage"]), by_subagent=by_subagent)
            self.turns.setdefault((self._source, _usage(info["total_token_usage"])), turn)
        elif entry["type"] == "event_msg" and payload["type"] == "item_completed" and by_subagent:
            self._read_item(payload["item"]["id"], payload["item"])  # The output has only the main thread's.
        elif entry["type"] == "response_item" and payload["type"] == "function_call_output":
            self.expects_calls |= "Process exited with code" in str(payload.get("output"))


def _usage(usage: Json) -> Usage:
    read, written = count(usage.get("cached_input_tokens")), count(usage.get("cache_write_input_tokens"))
    return usage_within(count(usage["input_tokens"]), count(usage["output_tokens"]), read, written)


def launch(context: LaunchContext) -> Launch:
    target = context.target
    argv = [
        context.program,
        "exec",
        "--json",
        "--skip-git-repo-check",
        *(["--dangerously-bypass-approvals-and-sandbox"] if context.auto_accept else []),
        *(_overrides(context) if context.own_home else ["--ignore-rules", "--strict-config"]),
        *([f"--model={target.model}"] if target.model else []),
        *([f"--config=model_context_window={target.context_tokens}"] if target.context_tokens else []),
        *target.args,
    ]
    if context.own_home:
        return Launch(argv, {"HARNESS_MCP_TOKEN": context.gateway.token})
    files = {".codex/config.toml": tomlkit.dumps(_isolated_config(context))}
    return Launch(argv, home_files=files | context.instruction_file(".codex/AGENTS.md"))


def _provider(context: LaunchContext) -> dict[str, Any] | None:
    """None for a ChatGPT login that goes straight to OpenAI, which Codex's own provider reads."""
    key = context.key_name
    if key in ADAPTER.subscriptions and not context.target.base_url:
        return None
    base_url = context.target.base_url or "https://api.openai.com/v1"
    provider: dict[str, Any] = {"name": "provider", "base_url": base_url, "wire_api": "responses"}
    if key == CODEX_LOGIN:  # ChatGPT offers models by the version that Codex's own provider sends.
        headers = {"http_headers": {"version": context.version}} if context.version else {}
        return provider | headers | {"requires_openai_auth": True}
    return provider | ({"env_key": key} if key else {})


def _server(server: McpServer) -> dict[str, Any]:
    if server.url:
        place: dict[str, Any] = {"url": server.url, **({"http_headers": server.headers} if server.headers else {})}
    else:  # It hands a server only a few of its own variables.
        place = server.as_json() | {"env_vars": _PROXY_VARIABLES}
    return {
        **place,
        "required": True,
        "omit_tools_from": ["deferred"],  # Otherwise the tools hide behind a tool search.
        "startup_timeout_sec": 60,
    }


def _overrides(context: LaunchContext) -> list[str]:
    """What to lay over the user's own config. A command line is public, so it holds no secret."""
    values: dict[str, Any] = {"features.unbounded_connection_retries": False}
    provider = _provider(context)
    if provider and (context.target.base_url or (context.target.env_file and context.secret_names)):
        values["model_provider"] = "harness"
        values |= {f"model_providers.harness.{key}": value for key, value in provider.items()}
    # Tables are merged, so the connected server cannot be replaced, only turned off.
    values |= {f"mcp_servers.{CONNECTED_SERVER}.command": "true", f"mcp_servers.{CONNECTED_SERVER}.enabled": False}
    if context.by_search:
        server = {"bearer_token_env_var": "HARNESS_MCP_TOKEN", "default_tools_approval_mode": "approve"}
        server |= _server(McpServer(url=context.gateway.url))
        values |= {f"mcp_servers.{RUN_SERVER}.{key}": value for key, value in server.items()}
    return [f"--config={key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def _isolated_config(context: LaunchContext) -> dict[str, Any]:
    config: dict[str, Any] = {
        "project_doc_max_bytes": 0,
        "project_root_markers": [],
        "allow_login_shell": False,
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "web_search": "disabled",
        "skills": {"bundled": {"enabled": False}},
        "shell_environment_policy": {"exclude": list(context.secret_names[:1])},
        "features": {
            "omit_skill_descriptions": False,  # Otherwise the model is shown only the skills' names.
            "unbounded_connection_retries": False,
            "plugins": False,
            "apps": False,
        },
    }
    if provider := _provider(context):
        config |= {"model_provider": "provider", "model_providers": {"provider": provider}}
        if provider.get("requires_openai_auth"):  # Its other calls would take the stand-in to ChatGPT.
            config["chatgpt_base_url"] = f"{provider['base_url']}/backend-api/"
    if servers := context.all_servers():
        config["mcp_servers"] = {name: _server(server) for name, server in servers.items()}
    return config


def judge(question: Question, model: str) -> Asking:
    """Some of its tools come with its own entry for the model, whatever the config says. So it gets another."""
    entry = {
        "slug": model,
        "display_name": model,
        "base_instructions": question.instructions,
        "input_modalities": ["text", "image"],
        "shell_type": "disabled",
        "experimental_supported_tools": [],
        # It requires these too.
        "supported_reasoning_levels": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 1,
        "truncation_policy": {"mode": "tokens", "limit": 10_000},
    }
    switched_off = (
        *(f"features.{name}" for name in ("shell_tool", "view_image", "multi_agent", "goals", "image_generation")),
        *(f"tools.{name}.enabled" for name in ("experimental_request_user_input", "update_plan")),
        *("include_environment_context", "include_permissions_instructions"),
    )
    images = {f"{number}.{image.kind}": File(image.data) for number, image in enumerate(question.images, 1)}
    return Asking(
        prompt=question.text,
        args=(
            *(f"--image={name}" for name in images),
            *(f"--config={key}=false" for key in switched_off),
            '--config=model_catalog_json="models.json"',
        ),
        files=images | {"models.json": File(json.dumps({"models": [entry]}).encode())},
    )


_OWN_WRITES = """
~/.codex/sessions ~/.codex/*_[0-9]*.sqlite* ~/.codex/installation_id ~/.codex/thread-writer-locks ~/.codex/tmp
~/.codex/.tmp ~/.codex/log ~/.codex/shell_snapshots ~/.codex/models_cache.json ~/.codex/skills/.system
"""

ADAPTER = Adapter(
    launch=launch,
    own_writes=tuple(_OWN_WRITES.split()),
    own_hosts=("api.openai.com", "chatgpt.com", "ab.chatgpt.com"),
    trace=CodexTrace,
    tools={
        "bash": "shell shell_command exec exec_command write_stdin",
        "patch": "apply_patch",
        "read": "view_image",
        "websearch": "web_search",
    },
    more_skills_dirs=(".codex/skills",),
    continue_args=("resume", "{session}", "-"),
    judge=judge,
    judge_model="gpt-6-luna",
    takes=("an instruction file", "MCP servers"),
    program="codex",
    install_hint="npm install -g @openai/codex",
    credentials=("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN", CODEX_LOGIN),
    subscriptions=("CODEX_ACCESS_TOKEN", CODEX_LOGIN),
    provider="openai",
    login_hint="Run `codex login` (or `codex`, to renew a login), or set OPENAI_API_KEY",
    base_url_variable="OPENAI_BASE_URL",
    transcript=".codex/sessions/*/*/*/rollout-*.jsonl",
    own_folder=("CODEX_HOME", ".codex"),
    own_transcript="sessions/*/*/*/rollout-*-{session}.jsonl",
    lists_tools=True,
    reports_served_model=False,
)
