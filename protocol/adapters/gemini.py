"""Gemini CLI, read from its stream-json output. Its turns and its commands' exit codes are only in its transcript."""

import json
import re
from typing import Any

from protocol.adapters.base import MCP_SERVER, Adapter, Launch, LaunchContext
from protocol.adapters.jsonl import gateway_variables
from protocol.adapters.trace import Failure, Trace, api_failure
from protocol.errors import classify_failure
from protocol.models.responses import Json, Turn, count, reported, text, usage_within

_KEY = "GEMINI_API_KEY"
_OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")
# A failed command is reported as a success. Its result then ends in lines such as these.
_FAILED_COMMAND = re.compile(
    r"\n(Exit Code: -?[1-9]\d*|Signal: (?!0\b)\w+)(\n(Signal|Background PIDs|Process Group PGID): .*)*(\n</\w+>)?\s*\Z"
)


class GeminiTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self._message: list[str] = []  # What the model has said since its last tool call.
        self._served: str | None = None

    def read(self, event: Json) -> None:
        match event["type"]:
            case "init":
                self.requested_model = text(event["model"])
                self.session_id = text(event["session_id"])[:8]  # As in its transcript's name.
            case "message" if event["role"] == "assistant":
                self.retrying = None
                self._message.append(text(event["content"]))
            case "tool_use":
                self._end_message()
                self.retrying = None
                self.call(event["tool_id"], event["tool_name"], arguments=event["parameters"])
            case "tool_result":
                if event["tool_id"] not in self.outputs:  # This is for display. The transcript has what the model read.
                    self.answered(event["tool_id"], event.get("output"))
                if event["status"] != "success":
                    self.call_failed(event["tool_id"])
            case "error" if event["severity"] == "error":
                self.retrying = api_failure(event["message"])
            case "result":
                self._read_result(event)

    def _end_message(self) -> None:
        self.said(len(self.messages), "".join(self._message))
        self._message = []

    def _read_result(self, result: Json) -> None:
        if stats := result.get("stats"):
            tokens_in = count(stats["input_tokens"])
            # Only the total has the thinking in it.
            output = max(count(stats["output_tokens"]), count(stats["total_tokens"]) - tokens_in)
            self.total_usage = reported(usage_within(tokens_in, output, count(stats["cached"])))
            outputs = {text(name): count(used["output_tokens"]) for name, used in stats.get("models", {}).items()}
            self._served = max(filter(outputs.get, outputs), key=outputs.__getitem__, default=None)
            self.expects_calls = count(stats["tool_calls"]) > 0
        if result["status"] == "success":
            self.final = "".join(self._message)
        elif result.get("error"):
            self.failure = api_failure(result["error"]["message"])

    def read_transcript(self, entry: Json) -> None:
        """A message is written again at each change. Subagents' calls are only here."""
        if entry.get("kind") == "subagent":
            self._subagent_sources.add(self._source)
        if entry.get("type") != "gemini" or not entry.get("model"):
            return
        usage = None
        if tokens := entry.get("tokens"):
            output = count(tokens["output"]) + count(tokens.get("thoughts"))
            usage = reported(usage_within(count(tokens["input"]), output, count(tokens["cached"])))
        self.turns[entry["id"]] = Turn(text(entry["model"]), usage, by_subagent=self._source in self._subagent_sources)
        for call in entry.get("toolCalls") or []:
            outputs = [part.get("functionResponse", {}).get("response", {}) for part in call.get("result") or []]
            bad_exit = call["name"] == "run_shell_command" and any(map(_command_failed, outputs))
            self.call(call["id"], call["name"], arguments=call["args"], is_error=call["status"] == "error" or bad_exit)
            self.answered(call["id"], [output.get("output") or output.get("error") for output in outputs])

    def served_model(self) -> str | None:
        return super().served_model() if self.responses else self._served  # Its transcript has the one asked for.

    def read_stderr(self, line: str) -> None:
        if re.match(r"Attempt \d+ failed", line):
            self.retrying = api_failure(line)

    def exited(self, code: int | None) -> None:
        self._end_message()
        # The message of an API failure need not have the status. The exit code is that, modulo 256.
        status = next((status for status in (400, 401, 403, 404, 429, 500, 503) if status % 256 == code), None)
        if self.failure and status:
            self.failure = Failure(
                f"the model API answered {status}: {self.failure.message}",
                classify_failure(self.failure.message, status),
            )


def _command_failed(response: Json) -> bool:
    return _FAILED_COMMAND.search(str(response.get("output"))[-2000:]) is not None


def launch(context: LaunchContext) -> Launch:
    target = context.target
    argv = [context.program, "--output-format=stream-json", *([f"--model={target.model}"] if target.model else [])]
    argv += ["--approval-mode=yolo"] if context.auto_accept else []
    env = {"GOOGLE_GEMINI_BASE_URL": target.base_url} if target.base_url else {}
    if target.base_url and _KEY not in context.secret_names:
        env[_KEY] = "none"  # It will not start without one.
    uses_key = target.env.keys().isdisjoint(_OTHER_LOGINS)
    if context.auto_accept:  # In a folder that it does not trust, it turns its prompts back on.
        env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    if context.own_home and target.base_url and uses_key:
        # With a base URL it infers a login that it then rejects. The override would not survive its relaunch.
        env |= {"GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key", "GEMINI_CLI_NO_RELAUNCH": "true"}
    if context.own_home:  # It takes MCP servers only from the user's own settings, which can name these variables.
        return Launch([*argv, *target.args], env | gateway_variables(context))
    settings: dict[str, Any] = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 5},
        "advanced": {"ignoreLocalEnv": True},
        "skills": {"disabled": ["skill-creator", "antigravity-support"]},
        "context": {"memoryBoundaryMarkers": []},
    }
    if uses_key:
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    if servers := context.all_servers():
        settings["mcpServers"] = {name: server.as_json("httpUrl") for name, server in servers.items()}
    # Its file tools refuse any path outside these, and a loaded skill's files are beside the fixtures.
    readable = (context.fixtures, context.fixtures.with_name("skills"))
    argv += [f"--allowed-mcp-server-names={name}" for name in (MCP_SERVER, *context.mcp_servers)]
    argv += [f"--include-directories={path}" for path in readable]
    env["GEMINI_CLI_NO_RELAUNCH"] = "true"  # One process, where it would start a second with more memory.
    files = {".gemini/settings.json": json.dumps(settings), **context.instruction_file(".gemini/GEMINI.md")}
    return Launch([*argv, *target.args], env, files)


ADAPTER = Adapter(
    launch=launch,
    own_writes=("~/.gemini/tmp", "~/.gemini/history", "~/.gemini/projects.json", "~/.gemini/installation_id"),
    own_hosts=("play.googleapis.com",),
    trace=GeminiTrace,
    tools={
        "bash": "run_shell_command",
        "read": "read_file read_many_files",
        "write": "write_file",
        "edit": "replace",
        "grep": "grep_search search_file_content",
        "ls": "list_directory",
        "webfetch": "web_fetch",
        "websearch": "google_web_search",
        "skill": "activate_skill",
    },
    instruction_file="GEMINI.md",
    continue_args=("--resume=latest",),
    skills_dir=".gemini/skills",
    takes=("an instruction file", "MCP servers"),
    program="gemini",
    install_hint="npm install -g @google/gemini-cli",
    credentials=(_KEY,),
    login_hint=f"Set {_KEY}",
    base_url_variable="GOOGLE_GEMINI_BASE_URL",
    provider="google",
    has_fixed_key_names=True,
    transcript=".gemini/tmp/*/chats/**/*.jsonl",
    own_folder=("GEMINI_CLI_HOME", ""),
    own_transcript=".gemini/tmp/*/chats/session-*-{session}.jsonl",
    project_files=(".gemini", "GEMINI.md"),
    lists_tools=True,
)
