"""An `.mcp.json`, and the files beside it that its servers are started from."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from protocol.adapters.base import MCP_SERVER
from protocol.adapters.mcp_servers import McpServer
from protocol.errors import InputError
from protocol.files.decoding import decode, read_text
from protocol.files.trees import Tree, read_file, read_tree, under
from protocol.messages.treatments import FILES_FOLDER

_PROJECT_FOLDER = re.compile(r"\$\{(CLAUDE_PROJECT_DIR|CLAUDE_PLUGIN_ROOT|workspaceFolder)(:-[^}]*)?\}")


class _Entry(msgspec.Struct):
    """Each agent has keys of its own beside these, which say nothing of the server."""

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


class McpFile(NamedTuple):
    servers: dict[str, McpServer]
    files: Tree  # Copied to the arm that has the servers.
    programs: tuple[str, ...]  # Installed on this machine, and run from where they are.


def read_mcp_config(file: Path, is_withheld: Callable[[Path], bool]) -> McpFile:
    files: Tree = {}
    programs: list[str] = []

    def in_trial(word: str) -> str:
        word = os.path.expanduser(word)
        path = Path(os.path.normpath(file.parent / word))
        if not os.path.exists(path) or file.is_relative_to(path):
            return word
        top = file.parent / path.relative_to(file.parent).parts[0] if file.parent in path.parents else None
        if top is None or (top / "pyvenv.cfg").exists():
            programs.extend([str(path)] if path.is_file() else [])
            return str(path)
        if is_withheld(top) or is_withheld(path) or top.is_symlink():
            raise InputError(
                f"{file}: {word} is a link, is ignored by git, or holds cases or keys, so no trial gets it"
            )
        files.update(under(top.name, read_tree(top, skip=is_withheld)) if top.is_dir() else {top.name: read_file(top)})
        return f"${{HOME}}/{FILES_FOLDER}/{path.relative_to(file.parent)}"

    servers = _servers(file)
    for name, server in servers.items():
        words = (in_trial(word) if number or "/" in word else word for number, word in enumerate(server.command))
        servers[name] = replace(server, command=tuple(words))
    return McpFile(servers, files, tuple(programs))


def _servers(file: Path) -> dict[str, McpServer]:
    try:
        document = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON: {error}") from None
    if isinstance(document, dict):  # A plugin's has the servers at the top, and VS Code's under `servers`.
        document = document.get("mcpServers", document.get("servers", document))
    entries = decode(dict[str, _Entry], document, file, "mcpServers")
    servers = {name: _server(name, entry, file) for name, entry in entries.items() if not entry.disabled}
    if not servers:
        raise InputError(f"{file}: `mcpServers` names no server")
    return servers


def _server(name: str, entry: _Entry, file: Path) -> McpServer:
    where = f"{file}: `mcpServers.{name}`"
    if name == MCP_SERVER:
        raise InputError(f"{where}: Harness's own server has that name; choose another")
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise InputError(f"{where}: not every agent takes that name; keep to letters, digits, _ and -")
    if bool(entry.command) == bool(entry.url):
        raise InputError(f"{where} needs either a `command` or a `url`")
    if entry.type.lower() in ("sse", "ws"):
        raise InputError(f"{where}: the transport {entry.type} is not supported; use stdio or http")
    command = (entry.command, *entry.args) if entry.command else ()
    server = McpServer(command=command, env=entry.env, url=entry.url, headers=entry.headers)
    if any("\0" in text for text in server.texts()):
        raise InputError(f"{where} holds a NUL character")
    return server.with_texts(lambda text: _PROJECT_FOLDER.sub(".", text))
