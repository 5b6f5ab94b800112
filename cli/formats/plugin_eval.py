"""Reads the cases of `claude plugin eval`: a folder with `case.yaml`, or `prompt.md` and `graders/`, or both."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.case_keys import CASE_FILE, read_case_folder
from cli.formats.draft import Draft
from cli.formats.fields import Fields, read_data, read_markdown
from cli.formats.plugin_graders import PluginGraders, conversation
from cli.formats.plugin_mocks import MANIFEST, MOCKS, read_stand_ins
from cli.formats.scope import Scope, named
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.files.trees import LITTER, File, Tree, digest, read_file, tree_sha
from protocol.skills import EVALS, split_front_matter

CASE_YAML, PROMPT, GRADERS = "case.yaml", "prompt.md", "graders"

_NO_CASES = frozenset({MOCKS, "results", "node_modules", *LITTER})
_STAGED = ".case-files"  # In the workspace until the scaffold script starts.


def load_cases(suite: Path, scope: Scope) -> list[Case]:
    start = suite.parent if suite.name.lower() in (CASE_YAML, PROMPT) else suite
    return [_case(folder, start, scope) for folder in _case_folders(start)]


def is_case_folder(folder: Path) -> bool:
    """A prompt with no graders is some other tool's, or a case's input."""
    names = {name.lower() for name in os.listdir(folder)}
    return CASE_FILE not in names and (CASE_YAML in names or {PROMPT, GRADERS} <= names)


def _case_folders(start: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(start):
        is_case = is_case_folder(Path(folder))
        if is_case:
            yield Path(folder)
        goes_on = not is_case and CASE_FILE not in map(str.lower, files)
        inner[:] = sorted(name for name in inner if goes_on and name not in _NO_CASES and name[0] not in "._")


def _case(folder: Path, start: Path, scope: Scope) -> Case:
    yaml_file, prompt_file = named(folder, CASE_YAML), named(folder, PROMPT)
    source = yaml_file or prompt_file or folder
    draft = Draft(source, str(source), scope)
    top = Fields((read_data(yaml_file) or {}) if yaml_file else {}, draft.where)
    execution, context = top.table("execution"), top.table("context")
    front, body = read_markdown(prompt_file) if prompt_file else (Fields({}, draft.where), "")

    def holder(key: str, otherwise: Fields = execution) -> Fields:
        otherwise.take(key)
        return front if front.peek(key) is not None else otherwise

    holder("expected_outcome", top).take("expected_outcome")  # A remark.
    # The command says what is tested. This only tells what the plugin's MCP servers are called.
    listed = [Path(os.path.realpath(folder / n.replace("\0", ""))) for n in holder("plugins", top).texts("plugins")]
    places = (at for at in (*listed, *folder.parents) if at.is_relative_to(scope.root) or at in folder.parents)
    plugin = next((place for place in places if os.path.isfile(place / MANIFEST)), None)
    suite = next((p for p in folder.parents if p.name.lower() == EVALS), start if start != folder else folder.parent)
    groups = [place for place in reversed((folder, *folder.parents)) if place.is_relative_to(suite)]
    stand_ins = read_stand_ins(groups, plugin, draft)

    graders = PluginGraders(draft, folder, stand_ins)
    for one in top.tables(GRADERS):
        graders.add(one)
    read, files = [top, front], named(folder, GRADERS)
    for path in sorted(files.glob("[!.]*")) if files and files.is_dir() else ():
        if path.suffix.lower() != ".md":
            draft.leave_out(f"{GRADERS}/{path.name}, which is not a .md file")
        elif split_front_matter(read_text(path))[0]:
            fields, text = read_markdown(path)
            graders.add(fields, text)
            read.append(fields)
        elif path.stem.lower() != "readme":  # A note, which Claude Code skips too.
            draft.not_applied.append(f"{GRADERS}/{path.name}, which has no front matter")
    graders.finish()

    if not (prompt := body or execution.text("prompt")):
        raise InputError(f"{source}: has no prompt: write {PROMPT}, or `execution.prompt` in {CASE_YAML}")
    execution.take("prompt")
    if history := context.text("history_file"):
        earlier = conversation(draft.find("context.history_file", history, folder))
        prompt = f"This is our conversation so far.\n\n{earlier}\n\nThis is my next message.\n\n{prompt}"
        draft.not_applied.append("`context.history_file` as a session to resume (its text goes ahead of the prompt)")
    if added := holder("append_system_prompt").text("append_system_prompt"):
        prompt = f"{added.strip()}\n\n{prompt}"
        draft.not_applied.append("`append_system_prompt` as a system prompt (its text goes ahead of the prompt)")
    for name in context.texts("add_dirs"):
        path = draft.find("context.add_dirs", name, folder)
        draft.copy("context.add_dirs", path, str(path.relative_to(folder)) if folder in path.parents else path.name)
    fixtures: Tree = {}
    if script := context.text("scaffold_script"):  # It is written for an empty workspace.
        fixtures, draft.scaffold = draft.scaffold, {}
    if not isinstance(env := holder("env").take("env") or {}, dict):
        raise InputError(f"{source}: `env` must be a table of names and values")
    case = draft.case(
        holder("name", top).text("name") or folder.name,
        prompt,
        [prompt, draft.graders, env],
        *read,
        setup=_setup(draft.find("context.scaffold_script", script, folder), folder, draft) if script else None,
        env={name: str(value or "") for name, value in env.items()},
        trials=holder("runs", top).number("runs"),
        max_turns=holder("max_turns").number("max_turns"),
        timeout_seconds=holder("timeout_seconds").number("timeout_seconds"),
    )
    version = tree_sha({"case": File(json.dumps([case.version, digest((stand_ins, fixtures))]).encode())})
    return replace(case, stand_ins=stand_ins, fixtures=fixtures, version=version)


def _setup(script: Path, folder: Path, draft: Draft) -> list[str]:
    """The script finds its case's files, and those above that it names, by their usual paths from itself.

    They are gone before the agent starts.
    """
    text, root = read_text(script), draft.scope.root
    levels = 1 + max((found.count("..") for found in re.findall(r"(?:\.\./?)+", text)), default=0)
    above = [place for place in script.parents[:levels] if place.is_relative_to(root)]
    paths = [path for place in above for path in sorted(place.iterdir()) if f"/{path.name}" in text]
    for path in (folder, *(path for path in paths if not folder.is_relative_to(path) and path.name != ".git")):
        real = draft.find("context.scaffold_script", path.name, path.parent)
        files = read_case_folder(real, draft.scope) if real.is_dir() else {"": read_file(real)}
        for name, file in files.items():
            # So that a change to a grader does not count as another task.
            if os.path.relpath(path / name, folder).partition("/")[0].lower() not in (CASE_YAML, PROMPT, GRADERS):
                draft.scaffold[f"{_STAGED}/{(path / name).relative_to(root)}"] = file
    draft.scaffold[f"{_STAGED}/{script.relative_to(root)}"] = File(text.encode())  # Bash cannot read CRLF or a BOM.
    return [
        "bash",
        "-c",
        f'git config --global init.defaultBranch main 2>/dev/null; d=$(mktemp -d) && mv {_STAGED} "$d/files" && '
        f'bash "$d/files/"{shlex.quote(str(script.relative_to(root)))}; s=$?; rm -rf "$d"; exit $s',
    ]
