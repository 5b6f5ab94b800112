"""Reads a suite's `mocks/`, as `claude plugin eval` has it: a folder for each MCP server, and a file for each tool."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.case_keys import read_case_folder
from cli.formats.draft import Draft
from cli.formats.fields import Fields, read_data, read_markdown
from cli.formats.javascript import from_javascript
from cli.formats.scope import Scope, named
from cli.grading.graders.calls import AcceptedCalls
from protocol.errors import InputError
from protocol.files.expressions import compile_expression
from protocol.messages.stand_ins import Expectation, StandIn, StandInTool, is_type_name
from protocol.skills import EVALS

MANIFEST = ".claude-plugin/plugin.json"
MOCKS = "mocks"

_PATTERN = re.compile(r"/(.+)/([a-z]*)", re.DOTALL)


def manifest_of(plugin: Path | None) -> dict[str, Any]:
    with suppress(InputError):  # Claude Code says what is wrong with it.
        if plugin and isinstance(data := read_data(plugin / MANIFEST), dict):
            return data
    return {}


def with_stand_ins(case: Case, scope: Scope, given: Sequence[str]) -> Case:
    """For a `case.toml`. A folder from which the agent is `given` files is the task's own, and holds no stand-ins."""
    folder, draft = case.source.parent, Draft(case.source, str(case.source), scope)
    paths = [Path(os.path.normpath(folder / name.replace("\\", "/"))) for name in given]
    places = [folder.parent, folder] if folder.parent.name.lower() == EVALS else [folder]
    places = [at for at in places if (mocks := named(at, MOCKS)) and not any(p.is_relative_to(mocks) for p in paths)]
    plugin = next((place for place in folder.parents if os.path.isfile(place / MANIFEST)), None) if places else None
    stand_ins = read_stand_ins(places, plugin, draft)
    if draft.not_applied:
        raise InputError(f"{case.source}: its stand-ins have what Harness cannot apply: {'; '.join(draft.not_applied)}")
    expects = any(tool.expect for stand_in in stand_ins.values() for tool in stand_in.tools.values())
    return replace(case, stand_ins=stand_ins, graders=case.graders + (AcceptedCalls(type="accepted_calls"),) * expects)


def read_stand_ins(folders: list[Path], plugin: Path | None, draft: Draft) -> dict[str, StandIn]:
    """A later folder's files take the place of an earlier one's."""
    servers: dict[str, list[Path]] = {}
    for mocks in filter(None, (named(folder, MOCKS) for folder in folders)):
        for server in sorted(mocks.iterdir()) if mocks.is_dir() else ():
            if server.is_dir() and not server.name.startswith("."):
                servers.setdefault(server.name, []).append(server)
    found, declared = {}, _declared(plugin)
    for name, places in servers.items():
        own = name in declared or name in declared.values()
        if tools := _tools(places, draft):
            trees = (read_case_folder(place, draft.scope) for place in places)
            files = {path: file.data.decode(errors="replace") for tree in trees for path, file in tree.items()}
            quoted = files if any("file:" in tool.answer for tool in tools.values()) else {}
            stand_in = StandIn(tools=tools, files=quoted, of_plugin=own and draft.scope.skill is None)
            found[declared.get(name) or _tool_safe(name)] = stand_in
    return found


def _tool_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _declared(plugin: Path | None) -> dict[str, str]:
    """For each server of the plugin, what Claude Code calls it in the names of its tools."""
    manifest, names = manifest_of(plugin), list[str]()
    given = manifest.get("mcpServers")
    for config in (".mcp.json", *(given if isinstance(given, list) else [given])) if plugin else ():
        with suppress(InputError):
            table = read_data(plugin / config) if plugin and isinstance(config, str) else config
            table = table.get("mcpServers", table) if isinstance(table, dict) else None
            names += table if isinstance(table, dict) else ()
    return {name: _tool_safe(f"plugin_{manifest.get('name') or (plugin and plugin.name)}_{name}") for name in names}


def _tools(places: list[Path], draft: Draft) -> dict[str, StandInTool]:
    files = {path.name: path for place in places for path in sorted(place.iterdir()) if not path.name.startswith(".")}
    listing = read_data(files["_tools.json"]) if "_tools.json" in files else []
    listing = listing.get("result", listing).get("tools") if isinstance(listing, dict) else listing
    if not isinstance(listing, list) or not all(isinstance(tool, dict) for tool in listing):
        raise InputError(f"{files['_tools.json']}: must be an answer to `tools/list`, with a list of `tools`")
    described, tools = {str(tool.get("name")): tool for tool in listing}, {}
    for path in (path for path in files.values() if path.suffix.lower() == ".md"):
        fields, body = read_markdown(path)
        if (fields.text("type") or "fixed").lower() != "fixed" or path.stem == "_server":
            what = f"{MOCKS}/{path.parent.name}/{path.name}, whose answers need a model, so its tools are absent"
            has_checks = fields.peek("expect") or fields.peek("abort_when")
            draft.leave_out(what) if has_checks else draft.not_applied.append(what)
            continue
        about, expect = described.get(path.stem, {}), fields.take("expect") or {}
        if not isinstance(expect, dict):
            raise fields.refusal("expect", "must be a table of arguments")
        tools[path.stem] = StandInTool(
            answer=body,
            is_error=bool(fields.flag("error")),
            expect={name: _expectation(wanted, fields) for name, wanted in expect.items()},
            description=str(about.get("description") or ""),
            schema=about["inputSchema"] if isinstance(about.get("inputSchema"), dict) else {},
        )
        draft.name_rest(fields.rest())
    return tools


def _expectation(wanted: object, fields: Fields) -> Expectation:
    if isinstance(wanted, dict):
        raise fields.refusal("expect", "takes a dotted path for an argument inside another, as in `repo.name`")
    if isinstance(wanted, list):
        return Expectation(one_of=tuple(map(str, wanted)))
    if is_type_name(text := "null" if wanted is None else str(wanted)):
        return Expectation(type=text)
    if found := _PATTERN.fullmatch(text):
        try:
            compile_expression(pattern := from_javascript(found[1], found[2]))
        except ValueError as error:
            raise fields.refusal("expect", f"has {text}: {error}") from None
        return Expectation(pattern=pattern)
    return Expectation(one_of=(text,))
