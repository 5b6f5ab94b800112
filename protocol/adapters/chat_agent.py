"""The chat adapter's child process: it puts the skills that it was given before the prompt and asks once."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import httpx
import trio

from protocol.adapters.base import SKILL_FILE
from protocol.errors import ModelApiError
from protocol.models.api import TOKEN_CAP_REACHED, ModelApi


def main() -> None:
    parser = argparse.ArgumentParser(prog="chat")
    parser.add_argument("request", type=json.loads)
    parser.add_argument("--system")
    parser.add_argument("--temperature", type=float)
    parser.add_argument("--max-tokens", type=int)
    arguments = parser.parse_args()
    prompt = sys.stdin.buffer.read().decode()
    skills = _searched_skills(prompt) if arguments.request["by_search"] else _projected_skills()
    instructions = [file.read_text(encoding="utf-8") for file in Path.home().glob("AGENTS.md")]
    trio.run(_complete, arguments, "\n\n".join([*instructions, *skills, prompt]))


async def _complete(arguments: argparse.Namespace, content: str) -> None:
    request = arguments.request
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    messages.append({"role": "user", "content": content})
    options = {name: value for name in ("temperature", "max_tokens") if (value := getattr(arguments, name)) is not None}
    try:
        async with ModelApi(request["base_url"], os.environ.get(request["key_name"] or ""), timeout=3600) as api:
            answer = await api.chat(request["model"], messages, **options)
    except ModelApiError as error:
        _emit(type="result", text=str(error), is_error=True, error_class=error.error_class)
        return
    used = answer.usage
    tokens = {"tokens_in": used.tokens_in, "tokens_cached": used.cache_read, "tokens_out": used.output} if used else {}
    _emit(type="turn", model=answer.model, cost_usd=answer.cost_usd, **tokens)
    if answer.refusal is not None:
        _emit(type="result", text=f"the model refused: {answer.refusal}", is_error=True, error_class="refusal")
    elif answer.ran_out:
        _emit(type="result", text=TOKEN_CAP_REACHED, is_error=True, error_class="setup")
    else:
        _emit(type="result", text=answer.text)


def _projected_skills() -> list[str]:
    files = sorted(Path.home().glob(f".agents/skills/*/{SKILL_FILE}"))
    for file in files:
        _emit(type="tool_call", tool="skill", skill=file.parent.name)
    return [file.read_text(encoding="utf-8") for file in files]


def _searched_skills(prompt: str) -> list[str]:
    headers = {
        "Authorization": f"Bearer {os.environ['HARNESS_MCP_TOKEN']}",
        "Accept": "application/json, text/event-stream",
    }
    with httpx.Client(headers=headers, timeout=60, trust_env=False) as gateway:

        def call(tool: str, **arguments: str) -> Any:
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
            result = gateway.post(os.environ["HARNESS_MCP_URL"], json=body).raise_for_status().json()["result"]
            if result.get("isError"):
                sys.exit(f"{tool} failed: {result['content'][0]['text']}")
            _emit(type="tool_call", tool=tool, id=arguments.get("id"))
            return result["content"][0]["text"]

        found = json.loads(call("search_skills", query=prompt))["skills"]
        return [call("get_skill", id=skill["id"], render="full") for skill in found]


def _emit(**event: object) -> None:
    print(json.dumps(event), flush=True)
