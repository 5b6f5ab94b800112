"""One completion on an OpenAI-compatible endpoint, made by a child process that prints the open trace format."""

import json
import sys
from pathlib import Path

import protocol
from protocol.adapters.base import Adapter, Launch, LaunchContext
from protocol.adapters.jsonl import JsonlTrace, gateway_variables

_PACKAGE = str(Path(protocol.__file__).parent)

# In a source checkout the sandbox shows this package but not the folder around it, so it is loaded by its path.
_START = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("protocol", sys.argv.pop(1) + "/__init__.py")
spec.loader.exec_module(sys.modules.setdefault("protocol", importlib.util.module_from_spec(spec)))
importlib.import_module("protocol.adapters.chat_agent").main()
"""


class ChatTrace(JsonlTrace):
    reports_turns = True


def launch(context: LaunchContext) -> Launch:
    request = {
        "base_url": context.target.base_url or "https://api.openai.com/v1",
        "model": context.target.model,
        "key_name": context.key_name,
        "by_search": context.by_search,
    }
    argv = [sys.executable, "-I", "-c", _START, _PACKAGE, json.dumps(request), *context.target.args]
    return Launch(argv, gateway_variables(context), context.instruction_file("AGENTS.md"))


ADAPTER = Adapter(
    launch=launch,
    trace=ChatTrace,
    takes=("an instruction file",),
    credentials=("OPENAI_API_KEY",),
    login_hint="Set OPENAI_API_KEY, or OPENAI_BASE_URL for an endpoint that needs no key",
    base_url_variable="OPENAI_BASE_URL",
    needs_model=True,
    provider="openai",
    api="chat",
    needs_paths=(sys.executable, _PACKAGE, *(path for path in sys.path if path.endswith("-packages"))),
)
