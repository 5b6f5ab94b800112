"""Claude Code, read from its stream-json output."""

import dataclasses
import json
from collections.abc import Awaitable, Callable

from protocol.adapters.base import MCP_SERVER, USER_SERVER, USER_TOOL, Adapter, Launch, LaunchContext
from protocol.adapters.trace import Failure, Trace, api_failure
from protocol.models.dialects.messages import messages_usage
from protocol.models.questions import Asking, Question
from protocol.models.responses import Json, Turn, count, dollars, text
from protocol.records import Usage

CONNECTED_SERVER = "harness"  # The name that `harness connect` gives the bridge.
_PLAN_TOOLS = "EnterPlanMode,ExitPlanMode"  # They come with AskUserQuestion, and nobody is there to approve a plan.
_ISOLATED_ENV = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",  # A subscription's own connectors.
    "CLAUDE_CODE_MAX_RETRIES": "4",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # It would wait ten minutes for one, and then answer again.
}


class ClaudeTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self._streaming: dict[str | None, str] = {}  # The message that each agent or subagent is receiving.
        self._open_calls: set[str] = set()

    def awaits_model(self) -> bool:
        return not self._open_calls and self.final is None

    def read(self, event: Json) -> None:
        match event["type"], event.get("subtype"):
            case "system", "init":
                self.requested_model = text(event["model"])
                down = (s for s in event.get("mcp_servers") or [] if s["status"] in ("failed", "needs-auth"))
                self.dead_servers = [text(server["name"]) for server in down]
                self.plugin_error = next((text(each["message"]) for each in event.get("plugin_errors") or []), None)
            case "system", "api_retry":
                status = event.get("error_status")
                self.retrying = api_failure(
                    f"the model API answered {status} ({event.get('error')})"
                    if status
                    else "cannot connect to the model API"
                )
            case "rate_limit_event", _:
                limit = event.get("rate_limit_info") or {}
                is_refused = limit.get("status") == "rejected" and not limit.get("isUsingOverage")
                self.on_extra_usage |= bool(limit.get("isUsingOverage"))
                self.resets_at = (count(limit.get("resetsAt")) or None) if is_refused else None
            case "stream_event", _:
                self._read_stream(event["event"], event.get("parent_tool_use_id"))
            case "assistant", _:
                self._read_response(event["message"], bool(event.get("parent_tool_use_id") or event.get("isSidechain")))
            case "user", _ if isinstance(event["message"]["content"], list):
                for block in event["message"]["content"]:
                    if block["type"] == "tool_result":
                        self.answered(block["tool_use_id"], block.get("content"))
                        self._open_calls.discard(block["tool_use_id"])
                        if block.get("is_error"):
                            self.call_failed(block["tool_use_id"])
            case "result", _:
                self._read_result(event)

    def _read_stream(self, event: Json, parent: str | None) -> None:
        """Only the raw stream has true output counts before the end, and a stopped run has no end."""
        if event["type"] == "message_start":
            self._streaming[parent] = event["message"]["id"]
            self._read_response(event["message"], parent is not None)
        elif event["type"] == "message_delta":
            key = self._streaming[parent]
            self.expects_calls |= event["delta"].get("stop_reason") == "tool_use"
            usage = messages_usage(event["usage"], self.turns[key].usage)
            self.turns[key] = dataclasses.replace(self.turns[key], usage=usage)

    def _read_response(self, message: Json, by_subagent: bool) -> None:
        if message["model"] == "<synthetic>":  # Claude Code's own error text, not a model's.
            return
        self.retrying = None
        # A response comes once for each of its content blocks.
        turn = Turn(text(message["model"]), messages_usage(message["usage"]), by_subagent=by_subagent)
        self.turns.setdefault(message["id"], turn)
        for block in message.get("content") or []:
            if block["type"] == "text" and not by_subagent:
                self.said(len(self.messages), block["text"])
            elif block["type"] == "tool_use":
                arguments = block["input"]
                self._open_calls.add(block["id"])
                skill = arguments.get("skill") if block["name"] == "Skill" else None
                self.call(block["id"], block["name"], arguments=arguments, skill=skill)

    def _read_result(self, result: Json) -> None:
        if models := list((result.get("modelUsage") or {}).values()):
            self.total_usage = Usage(
                input=sum(count(model["inputTokens"]) for model in models),
                cache_read=sum(count(model["cacheReadInputTokens"]) for model in models),
                cache_write=sum(count(model["cacheCreationInputTokens"]) for model in models),
                output=sum(count(model["outputTokens"]) for model in models),
            )
            # For a model that it does not know, Claude Code makes a price up.
            if all(model.get("costBasis") != "unknown" for model in models):
                self.total_cost_usd = dollars(result.get("total_cost_usd"))
        if self.is_over:  # A background job has woken it, and this is a remark on that.
            return
        if result["subtype"] == "error_max_turns":
            self.hit_turn_cap = True
        elif result.get("stop_reason") == "refusal":
            self.failure = Failure(text(result.get("result") or "the model refused"), "refusal")
        elif result["is_error"]:  # An API failure has the subtype "success".
            status, said = count(result.get("api_error_status")) or None, result.get("result") or result.get("errors")
            self.failure = api_failure(f"{said or result['subtype']}{f' ({status})' if status else ''}", status)
        else:
            self.final, self.is_over = text(result["result"]), True


def launch(context: LaunchContext) -> Launch:
    target = context.target
    # Stricter isolation flags, such as --bare, silently hide the projected skills too.
    isolated = ["--setting-sources=user", *([f"--plugin-dir={context.plugin}"] if context.plugin else [])]
    if has_user := USER_SERVER in context.mcp_servers:  # Headless, it has AskUserQuestion only with such a tool.
        isolated += [f"--permission-prompt-tool=mcp__{USER_SERVER}__{USER_TOOL}", f"--disallowedTools={_PLAN_TOOLS}"]
    if context.mcp_servers.keys() - {USER_SERVER} or not context.plugin:
        isolated.append("--strict-mcp-config")  # This drops a plugin's own servers, as its stand-ins need.
    argv = [
        context.program,
        "-p",
        "--output-format=stream-json",
        "--verbose",
        "--include-partial-messages",
        *(["--dangerously-skip-permissions"] if context.auto_accept else []),
        *([f"--allowedTools=mcp__{CONNECTED_SERVER}"] if context.own_home else isolated),
        f"--mcp-config={context.home / 'mcp.json'}",
        *([f"--model={target.model}"] if target.model else []),
        *([f"--max-turns={context.max_turns}"] if context.max_turns else []),
        *target.args,
    ]
    env = {
        **({} if context.own_home else {**_ISOLATED_ENV, "CLAUDE_CODE_TMPDIR": str(context.temp)}),
        **({"ANTHROPIC_BASE_URL": target.base_url} if target.base_url else {}),
        **({"MCP_TOOL_TIMEOUT": str(24 * 3600 * 1000)} if has_user else {}),
        **({"IS_SANDBOX": "1"} if context.as_root and context.auto_accept else {}),
    }
    if target.context_tokens:
        names = ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", "CLAUDE_CODE_MAX_OUTPUT_TOKENS")
        env |= dict(zip(names, map(str, target.window()), strict=True))
    servers = {  # Without `alwaysLoad` the model is shown only the tools' names.
        name: {"type": each.transport, **each.as_json(), "alwaysLoad": True}
        for name, each in context.all_servers().items()
    }
    if context.own_home and context.by_search:  # The same name takes the connected one's place.
        servers[CONNECTED_SERVER] = servers.pop(MCP_SERVER)
    files = {
        "mcp.json": {"mcpServers": servers},
        ".claude/settings.json": {"skillOverrides": {"plugin-authoring": "off", "doctor": "off"}},
    }
    texts = {name: json.dumps(content) for name, content in files.items()}
    return Launch(argv, env, texts | context.instruction_file(".claude/CLAUDE.md"))


async def answer_questions(prompt: Json, ask: Callable[[str], Awaitable[str]]) -> str:
    """Any other prompt for permission is refused, as it is where no user is simulated."""
    if prompt.get("tool_name") != "AskUserQuestion":
        return json.dumps({"behavior": "deny", "message": "Nobody is here to approve this."})
    questions, lines = prompt["input"]["questions"], []
    for each in questions:
        lines += [each["question"], *(f"- {one['label']}: {one.get('description', '')}" for one in each["options"])]
    answers = dict.fromkeys((each["question"] for each in questions), await ask(text("\n".join(lines))))
    return json.dumps({"behavior": "allow", "updatedInput": {**prompt["input"], "answers": answers}})


def judge(question: Question, model: str) -> Asking:
    sources = ({"type": "base64", "media_type": f"image/{i.kind}", "data": i.encoded} for i in question.images)
    content: list[Json] = [{"type": "text", "text": question.context}]
    content += [{"type": "image", "source": source} for source in sources]
    content += [{"type": "text", "text": question.ending}] if question.ending else []
    return Asking(
        prompt=json.dumps({"type": "user", "message": {"role": "user", "content": content}}) + "\n",
        args=(
            "--tools=",
            "--disable-slash-commands",
            "--input-format=stream-json",
            f"--system-prompt={question.instructions}",
        ),
        env={"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"},  # Or an `@path` in the work would have it read that file.
    )


_OWN_WRITES = """
~/.claude.json ~/.claude.json.* ~/.claude/backups ~/.claude/projects/*.jsonl ~/.claude/projects/*/subagents
~/.claude/projects/*/tool-results ~/.claude/plugins/store ~/.claude/rm-guard ~/.claude/shell-snapshots
~/.claude/session-env ~/.claude/sessions ~/.claude/todos ~/.claude/tasks ~/.claude/plans ~/.claude/debug
~/.claude/statsig ~/.claude/telemetry ~/.claude/file-history $TMPDIR/claude-[0-9]*
"""

ADAPTER = Adapter(
    launch=launch,
    own_writes=tuple(_OWN_WRITES.split()),
    own_hosts=("api.anthropic.com", "statsig.anthropic.com"),
    trace=ClaudeTrace,
    tools={"bash": "Bash Monitor PowerShell", "read": "Read NotebookRead", "edit": "Edit MultiEdit NotebookEdit"},
    instruction_file="CLAUDE.md",
    continue_args=("--continue",),
    answer_questions=answer_questions,
    judge=judge,
    judge_model="haiku",
    model_aliases={"haiku": "claude-haiku-4-5", "sonnet": "claude-sonnet-5", "opus": "claude-opus-5-5"},
    skills_dir=".claude/skills",
    takes=("an instruction file", "MCP servers", "a plugin"),
    program="claude",
    install_hint="npm install -g @anthropic-ai/claude-code",
    credentials=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
    subscriptions=("CLAUDE_CODE_OAUTH_TOKEN",),
    has_fixed_key_names=True,
    provider="anthropic",
    relayed_env={"API_TIMEOUT_MS": str(6 * 3600 * 1000), "API_FORCE_IDLE_TIMEOUT": "0"},
    recipe_version=2,
    default_secrets=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
    login_hint="Set ANTHROPIC_API_KEY or, on a subscription, run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN",
    terms_url="https://code.claude.com/docs/en/legal-and-compliance",
    base_url_variable="ANTHROPIC_BASE_URL",
    own_folder=("CLAUDE_CONFIG_DIR", ".claude"),
    api="messages",
    lists_tools=True,
    reports_cost=True,
)
