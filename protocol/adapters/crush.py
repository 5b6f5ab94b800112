"""Crush, read from its database: it prints nothing that a program can read."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from protocol.adapters import providers
from protocol.adapters.base import MCP_SERVER, Launch, LaunchContext, Settings
from protocol.adapters.jsonl import gateway_variables
from protocol.adapters.trace import Trace, api_failure
from protocol.models.responses import Json, Turn, dollars, text

_DATA = "crush-data"
_QUERY = """
SELECT m.rowid, json_object(
    'type', role, 'id', m.id, 'session', session_id, 'parts', json(parts), 'subagent', parent_session_id IS NOT NULL
) FROM messages AS m LEFT JOIN sessions AS s ON s.id = session_id
UNION ALL SELECT 0, json_object('type', 'cost', 'usd', sum(cost)) FROM sessions WHERE parent_session_id IS NULL
"""
# A failed command is reported as a success that ends in these words.
_FAILED_COMMAND = re.compile(r"\n(Exit code \d+|Command was aborted before completion)\s*(<cwd>.*</cwd>\s*)?\Z")
_INSTRUCTIONS = [f"{name}.md" for word in ("agents", "claude", "gemini", "crush") for name in (word, word.upper())]


class CrushTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self._last_message: str | None = None
        self._callers: dict[tuple[str, str], str] = {}  # The latest message to use each id: some servers repeat them.

    def feed(self, line: bytes, *, transcript: str | None = None) -> None:
        if transcript:  # Standard output is the model's own text, which could pass for anything.
            super().feed(line, transcript=transcript)

    def read_transcript(self, entry: Json) -> None:
        match entry["type"]:
            case "assistant":
                self._read_response(entry)
            case "tool":
                for result in _parts(entry, "tool_result"):
                    self.expects_calls = True
                    key = (self._callers.get((entry["session"], result["tool_call_id"])), result["tool_call_id"])
                    self.answered(key, result["content"])
                    if result["is_error"] or _failed(result["name"], result["content"]):
                        self.call_failed(key)
            case "cost":  # Zero for a model that it has no price for.
                self.total_cost_usd = dollars(entry["usd"]) or None

    def _read_response(self, message: Json) -> None:
        words = "".join(text(part["text"]) for part in _parts(message, "text"))
        if not message["subagent"]:
            self.said(message["id"], words)
        for call in _parts(message, "tool_call"):
            arguments = None
            with suppress(ValueError):  # Still streaming, or the model's mistake.
                arguments = json.loads(call["input"])
            key, tool = (message["id"], call["id"]), call["name"]
            if key not in self.events:
                self._callers[message["session"], call["id"]] = message["id"]
            self.call(key, tool, arguments=arguments)
        finish = next(iter(_parts(message, "finish")), None)
        if finish and finish["reason"] == "error":
            if not message["subagent"]:
                self.failure = api_failure(f"{finish.get('message')}: {finish.get('details')}")
        elif len(message["parts"]) > bool(finish) or (finish and finish["reason"] != "canceled"):
            # The row is made before the request, so an empty one is no response.
            self.turns[message["id"]] = Turn(by_subagent=bool(message["subagent"]))
            if finish and finish["reason"] != "canceled" and not message["subagent"]:
                self._last_message = words

    def exited(self, code: int | None) -> None:
        if code == 0 and not self.failure:
            self.final = self._last_message


def _parts(message: Json, kind: str) -> list[Json]:
    return [part["data"] for part in message["parts"] if part["type"] == kind]


def _failed(tool: str, content: str) -> bool:
    if tool.startswith(f"mcp_{MCP_SERVER}_"):  # Crush drops an MCP result's error flag.
        return content.startswith("Error: ")
    return tool in ("bash", "job_output") and _FAILED_COMMAND.search(content[-5000:]) is not None


def _declared(model: str | None, target: Settings) -> dict[str, object]:
    context, answer = target.window()
    return {"id": model, "name": model, "context_window": context, "default_max_tokens": answer}


def launch(context: LaunchContext) -> Launch:
    providers.require_auto_accept(context)
    target, key = context.target, context.key_name
    if context.provider_url and target.model and target.model.startswith("openrouter/"):  # That one cannot be moved.
        target = replace(target, base_url=context.provider_url, model=target.model.partition("/")[2])
    argv = [context.program, "run", "--quiet", f"--data-dir={context.home / _DATA}"]
    env = {} if context.own_home else {"CRUSH_DISABLE_METRICS": "1", "CRUSH_DISABLE_PROVIDER_AUTO_UPDATE": "1"}
    isolated = {"auto_lsp": False, "disabled_skills": ["crush-config", "crush-hooks", "jq"]}
    config: dict[str, Any] = {"options": {} if context.own_home else isolated}
    if target.base_url:
        model = _declared(target.model, target)
        provider = {"type": "openai-compat", "base_url": target.base_url, "api_key": f"${key}" if key else "none"}
        config["providers"] = {providers.ENDPOINT: provider | {"models": [model]}}
        config["models"] = {
            size: {"provider": providers.ENDPOINT, "model": target.model} for size in ("large", "small")
        }
        config["options"]["disable_default_providers"] = True
    elif target.model:
        argv.append(f"--model={target.model}")
        name, _, model_id = target.model.partition("/")
        if model_id and not context.own_home:  # It refuses a model that is newer than its own catalogue.
            address = {"base_url": context.provider_url} if context.provider_url else {}
            config["providers"] = {name: {"models": [_declared(model_id, target)], **address}}
    if servers := context.all_servers():
        config["mcp"] = {name: {"type": s.transport, **s.as_json(), "timeout": 60} for name, s in servers.items()}
    if files := context.instruction_file("AGENTS.md"):
        config["options"]["context_paths"] = [str(context.home / "AGENTS.md")]
    if context.own_home and not target.base_url:
        # Crush reads two config files, and the user's login may be in either, so the gateway cannot be added.
        return Launch([*argv, *target.args], gateway_variables(context))
    env["CRUSH_GLOBAL_DATA"] = str(context.home / _DATA)  # The file here is laid over the user's own config.
    return Launch([*argv, *target.args], env, files | {f"{_DATA}/crush.json": json.dumps(config)})


ADAPTER = providers.adapter(
    launch=launch,
    own_writes=("~/crush-data",),
    own_hosts=("api.github.com", "data.charm.land"),
    trace=CrushTrace,
    tools={"read": "view", "edit": "edit multiedit", "webfetch": "fetch agentic_fetch"},
    instruction_file="CRUSH.md",
    skills_dir=".config/crush/skills",
    takes=("an instruction file", "MCP servers"),
    program="crush",
    install_hint="conda install --channel conda-forge crush=0.46.1",
    recipe_version=2,
    database=(f"{_DATA}/crush.db", _QUERY),
    project_files=(
        *_INSTRUCTIONS,
        *"Agents.md Crush.md CLAUDE.local.md CRUSH.local.md Crush.local.md crush.local.md crush.json".split(),
        *(".cursorrules", ".cursor/rules", ".cursor/skills", ".github/copilot-instructions.md", "crushrc", ".crushrc"),
    ),
    asks_permission=False,
    reports_tokens=False,  # It keeps the last request's alone, and counts the cached ones twice.
)
