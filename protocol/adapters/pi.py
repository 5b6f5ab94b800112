"""Pi, read from its JSON mode. It has no MCP client, so an extension gives it the gateway's tools."""

import json
from importlib.resources import files

from protocol.adapters import providers
from protocol.adapters.base import Launch, LaunchContext
from protocol.adapters.jsonl import gateway_variables
from protocol.adapters.trace import Trace, api_failure
from protocol.models.responses import Json, Turn, count, dollars, reported, text
from protocol.records import Usage

_SKILLS = ".pi/agent/skills"
_ISOLATION = "--offline --no-context-files --no-extensions --no-prompt-templates --no-themes --no-skills"


class PiTrace(Trace):
    def feed(self, line: bytes, *, transcript: str | None = None) -> None:
        if not line.startswith(b'{"type":"message_update"'):  # One for each token, with the whole message so far.
            super().feed(line)

    def read(self, event: Json) -> None:
        match event["type"]:
            case "tool_execution_start":
                self.call(self._key(event), event["toolName"], arguments=event["args"])
            case "tool_execution_end":
                if isinstance(result := event.get("result"), dict):
                    self.answered(self._key(event), result.get("content"))
                if event["isError"]:
                    self.call_failed(self._key(event))
            case "message_end" if event["message"]["role"] == "assistant":  # Four other events repeat the message.
                self._read_response(event["message"])

    def _key(self, call: Json) -> tuple[int, str]:
        return len(self.turns), call["toolCallId"]  # Some servers use the same ids in every response.

    def _read_response(self, message: Json) -> None:
        self.final = None
        if message["stopReason"] == "error":  # Pi may try again, and exits with 0 if it does not.
            self.retrying = api_failure(message["errorMessage"])
        elif message["stopReason"] != "aborted":
            self.retrying, self.requested_model = None, text(message["model"])
            tokens = message["usage"]
            usage = Usage(
                input=count(tokens["input"]),
                cache_read=count(tokens["cacheRead"]),
                cache_write=count(tokens["cacheWrite"]),
                output=count(tokens["output"]),
            )
            served = text(message["responseModel"]) if message.get("responseModel") else None
            # The cost is zero for a model that it has no price for.
            self.turns[len(self.turns)] = Turn(served, reported(usage), dollars(tokens["cost"]["total"]) or None)
            words = "".join(text(part["text"]) for part in message["content"] if part["type"] == "text")
            self.said(len(self.messages), words)
            if message["stopReason"] == "toolUse" or any(part["type"] == "toolCall" for part in message["content"]):
                self.expects_calls = True
            else:
                self.final = words


def launch(context: LaunchContext) -> Launch:
    providers.require_auto_accept(context)
    target = context.target
    argv = [context.program, "-p", "--mode", "json"]
    env, extensions = {}, {}
    if not context.own_home:
        argv += [*_ISOLATION.split(), *([] if context.by_search else ["--skill", str(context.home / _SKILLS)])]
        env["PI_TELEMETRY"] = "0"
    if target.base_url:
        # An extension, because a models.json would have to replace the user's own.
        free = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
        model = {"id": target.model, "name": target.model, "reasoning": False, "input": ["text"], "cost": free}
        provider = {
            "baseUrl": target.base_url,
            "api": "openai-completions",
            "models": [model | dict(zip(("contextWindow", "maxTokens"), target.window(), strict=True))],
        }
        # Versions differ in how a variable is named here, and all take its value.
        name, key = json.dumps(providers.ENDPOINT), json.dumps(context.key_name or "")
        settings = f"{{...{json.dumps(provider)}, apiKey: process.env[{key}] || 'none'}}"
        extensions["endpoint.js"] = f"export default (pi) => pi.registerProvider({name}, {settings});"
        argv += ["--provider", providers.ENDPOINT]
    elif context.provider_url and target.model:  # The provider keeps its models and its ways.
        name = target.model.partition("/")[0]
        moved = f"{json.dumps(name)}, {json.dumps({'baseUrl': context.provider_url})}"
        extensions["endpoint.js"] = f"export default (pi) => pi.registerProvider({moved});"
        argv += ["--provider", name]  # Or it may pick a gateway that has a model of this name.
    if context.by_search:
        extensions["gateway.js"] = files("protocol.adapters").joinpath("pi_gateway.js").read_text()
        env |= gateway_variables(context)
    for name in extensions:
        argv += ["--extension", str(context.home / name)]
    if instructions := context.instruction_file("AGENTS.md"):
        argv += ["--append-system-prompt", str(context.home / "AGENTS.md")]
    argv += ["--model", target.model] if target.model else []
    return Launch([*argv, *target.args], env, extensions | instructions)


ADAPTER = providers.adapter(
    launch=launch,
    own_writes=("~/.pi/agent/sessions", "~/.pi/agent/auth.json", "~/.pi/agent/models-store.json", "$TMPDIR/jiti"),
    trace=PiTrace,
    tools={"glob": "find"},
    continue_args=("--continue",),
    skills_dir=_SKILLS,
    takes=("an instruction file",),
    program="pi",
    install_hint="npm install -g @earendil-works/pi-coding-agent",
    project_files=(".pi",),  # Its settings and system prompt are read from there whatever the flags.
    asks_permission=False,
)
