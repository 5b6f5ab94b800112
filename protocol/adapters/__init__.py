"""Adapters: how each agent is launched and how its output is read. Recipes and parsers only, with no I/O."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from protocol.adapters.base import Adapter

ADAPTERS = {
    "claude-code": "claude_code",
    "codex": "codex",
    "crush": "crush",
    "gemini": "gemini",
    "opencode": "opencode",
    "pi": "pi",
    "jsonl": "jsonl",
    "chat": "chat",
}


def adapter_named(name: str) -> "Adapter":
    adapter: Adapter = importlib.import_module(f"{__name__}.{ADAPTERS[name]}").ADAPTER
    return adapter
