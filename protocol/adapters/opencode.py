"""OpenCode, read from `opencode run --format json`. Its retries are only in its log, its subagents in its database."""

import dataclasses
import json
import re
from typing import Any

from protocol.adapters import providers
from protocol.adapters.base import Launch, LaunchContext
from protocol.adapters.mcp_servers import McpServer
from protocol.adapters.trace import Failure, Trace, api_failure
from protocol.models.providers import ANY_KEY
from protocol.models.responses import Json, Turn, count, dollars, reported, text
from protocol.records import Usage

MAX_ATTEMPTS = 4  # About 15 s of its back-off. Left alone, it goes on for over a minute.

_SUBAGENT_PARTS = """
SELECT part.id, json_set(part.data, '$.id', part.id) FROM part JOIN session ON session.id = part.session_id
WHERE session.parent_id IS NOT NULL AND part.data ->> 'type' IN ('tool', 'step-finish')
"""
_STREAM_ERROR = re.compile(r'message="stream error" .* small=false .*? error\.error[=.](.*)')
_SWITCHED_OFF = "PROJECT_CONFIG CLAUDE_CODE EXTERNAL_SKILLS AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD".split()


class OpenCodeTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self._texts: list[str] = []
        self._failed_attempts = 0

    def read(self, event: Json) -> None:
        match event["type"]:
            case "step_start":
                self._texts, self.final = [], None
            case "text":
                self._texts.append(text(event["part"]["text"]))
                self.said(len(self.messages), self._texts[-1])
            case "tool_use":
                self._read_call(event["part"])
            case "step_finish" if event["part"]["reason"] in ("unknown", "error"):  # It asks again, without end.
                if (turn := _turn(event["part"])).usage:
                    self.turns[event["part"]["id"]] = turn
                self._attempt_failed(Failure("the model's answer broke off", "transport"))
            case "step_finish":
                self._read_step(event["part"])
                self.failure = None
                if event["part"]["reason"] == "tool-calls":
                    self.expects_calls = True
                else:
                    self.final = "\n".join(self._texts)
            case "error":
                data = event["error"].get("data") or {}
                status = f" ({data['statusCode']})" if data.get("statusCode") else ""
                self.failure = api_failure(f"{data.get('message') or event['error']['name']}{status}")

    def read_transcript(self, entry: Json) -> None:
        (self._read_call if entry["type"] == "tool" else self._read_step)(entry)

    def read_stderr(self, line: str) -> None:
        if logged := _STREAM_ERROR.search(line):
            self._attempt_failed(api_failure(logged[1].replace('"', "")))
        elif unknown := re.search(r"Model not found: [^\s\"]+", line):  # Its output says only "Unexpected error".
            self.fault = Failure(f"OpenCode does not know the model. {unknown[0]}", "setup")

    def _attempt_failed(self, failure: Failure) -> None:
        self.retrying = failure
        self._failed_attempts += 1
        if self._failed_attempts >= MAX_ATTEMPTS:
            self.fault = failure

    def _read_call(self, part: Json) -> None:
        tool, state = part["tool"], part["state"]
        arguments = state["input"]
        if tool == "skill" and "ripgrep" in state.get("error", ""):
            self.fault = Failure(f"OpenCode cannot load a skill without `rg` on PATH: {state['error']}", "setup")
        # A failed command is "completed", with no exit code if it timed out. So is a call to an unknown tool.
        failed_command = tool == "bash" and state["status"] == "completed" and state["metadata"]["exit"] != 0
        failed = state["status"] == "error" or tool == "invalid" or failed_command
        self.call(part["id"], tool, arguments=arguments, is_error=failed)
        self.answered(part["id"], state.get("output") or state.get("error"))

    def _read_step(self, part: Json) -> None:
        turn = dataclasses.replace(_turn(part), by_subagent=self._source is not None)
        self.turns[part["id"]], self.retrying, self._failed_attempts = turn, None, 0


def _turn(step: Json) -> Turn:
    tokens = step["tokens"]
    usage = Usage(
        input=count(tokens["input"]),
        cache_read=count(tokens["cache"]["read"]),
        cache_write=count(tokens["cache"]["write"]),
        output=count(tokens["output"]) + count(tokens.get("reasoning")),
    )
    # The cost is zero for a model that it has no price for.
    return Turn(usage=reported(usage), cost_usd=dollars(step.get("cost")) or None)


def _server(server: McpServer) -> dict[str, object]:
    if server.url:
        return {"type": "remote", **server.as_json(), "oauth": False}
    return {"type": "local", "command": server.command, "environment": server.env}


def launch(context: LaunchContext) -> Launch:
    target, key = context.target, context.key_name
    argv = [context.program, "run", "--format=json", "--print-logs", "--log-level=ERROR"]
    argv += ["--auto"] if context.auto_accept else []
    config: dict[str, Any] = {}
    env, files = {}, {}
    if not context.own_home:
        argv += ["--pure", "--title=trial"]  # Without a title it pays the model for one.
        config = {"autoupdate": False, "share": "disabled", "permission": {"skill": {"customize-opencode": "deny"}}}
        env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF}
        # Or every trial would install the plugin kit from npm, which --pure leaves unused.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        files = {".config/opencode/package-lock.json": json.dumps(lock), ".config/opencode/node_modules/.keep": ""}
    limit = dict(zip(("context", "output"), target.window(), strict=True))
    model = {"limit": limit} if target.context_tokens else {}
    if target.base_url:
        options = {"baseURL": target.base_url, **({"apiKey": f"{{env:{key}}}"} if key else {})}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {target.model: model}}
        config |= {"provider": {providers.ENDPOINT: provider}, "enabled_providers": [providers.ENDPOINT]}
    elif target.model and not context.own_home:  # Its bundled catalogue lacks the newest models.
        name, _, model_id = target.model.partition("/")
        relayed = {"baseURL": context.provider_url, "apiKey": f"{{env:{key}}}"}
        address = {"options": relayed} if context.provider_url else {}
        config["provider"] = {name: {"models": {model_id: model}, **address}}
    if target.model:
        argv.append(f"--model={providers.ENDPOINT}/{target.model}" if target.base_url else f"--model={target.model}")
    if servers := context.all_servers():
        config["mcp"] = {name: _server(server) | {"timeout": 60_000} for name, server in servers.items()}
    files |= context.instruction_file(".config/opencode/AGENTS.md")
    env["OPENCODE_CONFIG"] = str(context.home / "opencode.json")  # Laid over the user's own config.
    return Launch([*argv, *target.args], env, files | {"opencode.json": json.dumps(config)})


ADAPTER = providers.adapter(
    launch=launch,
    own_writes=("~/.local/share/opencode", "~/.config/opencode/.gitignore", "~/opencode.json", "$TMPDIR/.bun-*"),
    trace=OpenCodeTrace,
    tools={"edit": "edit multiedit", "patch": "apply_patch", "ls": "list"},
    continue_args=("--continue",),
    skills_dir=".config/opencode/skills",
    takes=("an instruction file", "MCP servers"),
    program="opencode",
    install_hint="npm install -g opencode-ai",
    credentials=(*ANY_KEY, "OPENCODE_AUTH_CONTENT"),
    database=(".local/share/opencode/opencode.db", _SUBAGENT_PARTS),
)
