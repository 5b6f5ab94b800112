"""Sessions: runs of an agent that the user started by hand, read from the transcript that it keeps."""

import glob
import json
import re
import shlex
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from protocol.adapters.claude_code import ClaudeTrace
from protocol.adapters.codex import CodexTrace
from protocol.adapters.trace import Trace, api_failure, subject_of
from protocol.models.responses import Json, text

_TYPED_COMMAND = re.compile(r"<command-name>/?(.*?)</command-name>(?:\s*<command-message>.*?</command-message>)?", re.S)
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
_TESTS_FAILED = re.compile(r"(?m)\b[1-9]\d* (failed|failing|failures?|errors?)\b|^(--- )?FAIL|\bFAILED\b|^not ok\b")
_TESTS_PASSED = re.compile(r"(?m)\b[1-9]\d* (passed|passing)\b|^(OK|ok|PASS)\b|\b0 failures\b")
_CODEX_SKILL = re.compile(r"<skill>\s*<name>(.*?)</name>")
_CODEX_FAILURE = re.compile(r'(?m)^(Process exited with code|Exit code:) -?[1-9]|"exit_code": ?-?[1-9]|\A\w+ .*failed')


class SessionTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self.prompt = ""  # The one that the model first answered.
        self.version: str | None = None
        self.headless = False
        self.started_at: float | None = None
        self.working_seconds = 0.0  # Without the waits for the user's next prompt.
        self.called_at: dict[object, float] = {}  # By the key in `events`.
        self.commands: list[tuple[float, float]] = []  # When each shell command began and ended.
        self.response_of: dict[object, int] = {}  # Equal for the calls that one response made.
        self.test_results: dict[object, bool] = {}  # For each output that reads as a test runner's, if all passed.
        self._answered_at: dict[object, float] = {}  # Results whose call has not been read yet.
        self._last = 0.0

    @staticmethod
    def subagents(transcript_name: str) -> str | None:
        """A pattern, from the transcript's folder, for the transcripts of the session's subagents."""
        return None

    @classmethod
    def files(cls, transcript: Path) -> list[Path]:
        pattern = cls.subagents(glob.escape(transcript.name))
        paths = [transcript, *(sorted(transcript.parent.glob(pattern)) if pattern else ())]
        return [path for path in paths if path.is_file()]

    def call(self, key: object, tool: str, **details: Any) -> None:
        super().call(key, tool, **details)
        self.response_of.setdefault(key, len(self.turns))

    def answered(self, key: object, output: object) -> None:
        """A tool's output is not kept: it would be a second copy of the user's files, and the transcript has it."""
        super().answered(key, output)
        end = self.outputs.pop(key, "")[-2000:]
        if (failed := _TESTS_FAILED.search(end)) or _TESTS_PASSED.search(end):
            self.test_results[key] = not failed

    def said(self, key: object, words: str) -> None:
        """A session's messages are not kept either, except for the final one."""

    def misunderstanding(self) -> str | None:
        is_blank = self.turns and not (self.prompt or self.events or self.final)
        return super().misunderstanding() or ("it has responses, and no message could be read" if is_blank else None)

    def _advance(self, now: float, *, prompted: bool) -> None:
        if self.started_at is None:
            self.started_at = now
        elif not prompted:
            self.working_seconds += max(0.0, now - self._last)
        self._last = max(now, self._last)


class ClaudeSession(SessionTrace, ClaudeTrace):
    _typed_command: str | None = None  # In the user's last message.

    @staticmethod
    def subagents(transcript_name: str) -> str:
        return f"{transcript_name.removesuffix('.jsonl')}/subagents/**/*.jsonl"

    def read_transcript(self, entry: Json) -> None:
        if entry["type"] not in ("user", "assistant"):
            return
        now, message = _time(entry), entry["message"]
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        words = "\n".join(text(block["text"]) for block in blocks if block["type"] == "text")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if not entry.get("isSidechain"):
            self._read_own(entry, words, answers_calls=bool(results))
        if entry["type"] == "assistant":
            self.turns.pop(message["id"], None)  # It comes once for each block, and the last has the whole count.
        self.read(entry)
        self.called_at |= {block["id"]: now for block in blocks if block["type"] == "tool_use"}
        self._answered_at |= dict.fromkeys(results, now)
        for key in self._answered_at.keys() & self.called_at.keys():
            if self.events[key].tool == "Bash":
                self.commands.append((self.called_at[key], self._answered_at[key]))
            del self._answered_at[key]

    def _read_own(self, entry: Json, words: str, *, answers_calls: bool) -> None:
        prompted = entry["type"] == "user" and not answers_calls
        # Claude Code writes a made-up response when a session is resumed, which can be days later.
        synthetic = entry["message"].get("model") == "<synthetic>"
        self._advance(_time(entry), prompted=prompted or synthetic)
        self.version = text(entry.get("version", "")) or None
        self.headless = text(entry.get("entrypoint", "")).startswith("sdk")
        if self._typed_command and words.startswith("Base directory for this skill:"):
            self.invoked.add(self._typed_command)
        typed = _TYPED_COMMAND.search(words) if prompted and words.startswith("<command-") else None
        self._typed_command = typed[1] if typed else None
        if typed:
            words = " ".join([f"/{typed[1]}", *_COMMAND_ARGUMENTS.findall(words)]).strip()
        if prompted and not self.turns and not entry.get("isMeta"):
            self.prompt = words
        elif entry.get("isApiErrorMessage"):
            self.failure = api_failure(words)
        elif entry["type"] == "assistant" and not synthetic:
            self.failure, self.final = None, words or self.final
            self.requested_model = text(entry.get("requestedModel", "")) or self.requested_model


class CodexSession(SessionTrace, CodexTrace):
    def __init__(self) -> None:
        super().__init__()
        self._asked_at = 0.0  # When the model last called a tool. A command's own start is written down late.
        self._has_items = False  # Newer versions write each message and call again, as an item that says more.

    def read_transcript(self, entry: Json) -> None:
        super().read_transcript(entry)
        now, payload = _time(entry), entry["payload"]
        match entry["type"], payload.get("type"):
            case "session_meta", _:
                self.version, self.headless = text(payload["cli_version"]), payload.get("source") == "exec"
            case "event_msg", "task_started":
                self._advance(now, prompted=True)
                self.failure, self._has_items = None, False
            case "event_msg", "user_message" if not self.turns:
                self.prompt = text(payload["message"])
            case "event_msg", "agent_message":
                self.final = text(payload["message"])
            case "response_item", "message" if payload["role"] == "user":
                self.invoked.update(
                    n for part in payload["content"] for n in _CODEX_SKILL.findall(part.get("text", ""))
                )
            case "event_msg", "task_complete":
                self._advance(now, prompted=False)
                self.failure = api_failure(payload["error"]["message"]) if payload.get("error") else None
            case "event_msg", "item_completed":
                self._advance(now, prompted=False)
                self._read_finished(payload["item"], min(self._asked_at or now, payload["started_at_ms"] / 1000), now)
            case "response_item", "function_call" | "custom_tool_call":
                self._asked_at = now
                if not self._has_items:
                    self._read_call(payload, now)
            case "response_item", "function_call_output" | "custom_tool_call_output" if not self._has_items:
                self._read_output(payload["call_id"], str(payload["output"]), now)

    def _read_call(self, call: Json, now: float) -> None:
        key, tool, arguments = call["call_id"], call["name"], {}
        with suppress(ValueError, TypeError):  # The model's mistake, or a tool that takes plain text.
            arguments = dict(json.loads(call.get("arguments", "")))
        self._advance(now, prompted=False)
        self.called_at[key] = now
        if tool in ("exec_command", "shell", "shell_command"):
            command = arguments.get("cmd") or arguments.get("command")
            self.call(key, "bash", command=shlex.join(command) if isinstance(command, list) else command)
        elif tool not in ("update_plan", "write_stdin"):  # Newer versions do not count these as calls either.
            files = re.findall(r"(?m)^\*\*\* \w+ File: (.*)", call.get("input", ""))
            self.call(key, tool, subject=" ".join(files) or subject_of(arguments))

    def _read_output(self, key: str, output: str, now: float) -> None:
        self._advance(now, prompted=False)
        self.answered(key, output)
        if _CODEX_FAILURE.search(output.partition("\nOutput:")[0]):
            self.call_failed(key)
        if key in self.events and self.events[key].tool == "bash":
            self.commands.append((self.called_at[key], now))

    def _read_finished(self, item: Json, began: float, ended: float) -> None:
        self._read_item(item["id"], item)
        self._has_items |= item["type"] == "UserMessage"
        match item["type"]:
            case "UserMessage" if not self.turns:
                self.prompt = "\n".join(text(part.get("text", "")) for part in item["content"])
            case "AgentMessage":
                self.final = "".join(text(part["text"]) for part in item["content"])
            case "CommandExecution":
                self.commands.append((began, ended))
        self.called_at[item["id"]] = began


def _time(entry: Json) -> float:
    return datetime.fromisoformat(entry["timestamp"]).timestamp()


SESSIONS: dict[str, type[SessionTrace]] = {"claude-code": ClaudeSession, "codex": CodexSession}
