"""The files outside a skill's folder that it leads to, through links and scripts and at any depth."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from protocol.adapters import ADAPTERS
from protocol.files.trees import File, Tree, read_file, read_tree, under

MAX_LEVELS_UP = 3
MAX_SEARCHED_BYTES = 2**20  # A larger file is data, which leads nowhere.

_PROSE = (".md", ".mdx", ".markdown", ".txt", ".rst")
_MODULE_SUFFIXES = ("", ".py", ".js", ".mjs", ".ts")
_PATH_UPWARDS = re.compile(rb"(?<![\w./-])(?:\./)?(?:\.\./)+[\w.][\w./-]*")
_PATH_AFTER_A_VARIABLE = re.compile(rb"""(?:[)}"']|\$\w+)/((?:\.\./)+[\w.][\w./-]*)""")  # As in `$HERE/../data`.
_FILE_NAME = re.compile(rb"(?<![\w.-])(?=[\w-]*+[./])[\w.][\w./-]*+")
_MODULE = re.compile(rb"(?m)^[ \t]*(?:from|import) +\.?(\w[\w.]*)")
_JOINT = re.compile(rb"""["'] *[/,] *["']""")  # As in `"shared" / "rules.txt"`.
_JOINED_ON = re.compile(rb"""/ *["']([\w.][\w./-]*)["']""")
_FINDS_ITSELF = re.compile(rb"__file__|dirname|import\.meta|BASH_SOURCE|show-toplevel")
_AGENT_CONFIG = re.compile(r"^(\.\./){2,}(\.|[^/]*\.(json|toml)$|(agents|commands|rules|plugins?)(/|$))")


def links_out(files: Tree) -> set[str]:
    """The paths outside the skill's folder that these files spell out with `../`."""
    return {path for name, file in files.items() for path in _upwards(name, _text_of(file)) if path.startswith("../")}


def linked_files(folder: Path, files: Tree, is_shared: Callable[[Path], bool]) -> Tree:
    """By their paths from `folder`. What `is_shared` refuses is neither given nor followed."""
    linked: Tree = {}
    seen: set[str] = set()
    while files:
        found: Tree = {}
        leads = {lead for name, file in files.items() for lead in _leads(name, _text_of(file))}
        for name in sorted(lead for lead in leads - seen if lead.startswith("../")):
            if name.count("../") > MAX_LEVELS_UP or not os.path.exists(f"{folder}/{name}"):
                continue
            path, is_folder = Path(os.path.realpath(folder / name)), name.endswith("/")
            # Installed there, these would be read as the agent's own settings.
            if _is_agent_config(name) or path.is_relative_to(folder) or not is_shared(path):
                continue
            if path.is_file():
                found[name] = read_file(path)
            elif is_folder and not folder.is_relative_to(path):
                found |= under(name[:-1], read_tree(path, skip=lambda item: not is_shared(item)))
        seen |= leads
        files = {name: file for name, file in found.items() if name not in linked}
        linked |= files
    return linked


def _leads(name: str, text: bytes) -> Iterator[str]:
    """Each path that a file may mean, from the skill's folder. One that may be a whole folder also comes with `/`."""
    is_script = not name.lower().endswith(_PROSE)
    suffixes, here = _MODULE_SUFFIXES if is_script else ("",), os.path.dirname(name)
    for path in _upwards(name, _JOINT.sub(b"/", text) if is_script else text):
        yield from (path + suffix for suffix in (*suffixes, "/"))
    homes = [here] if name.startswith("../") else []
    if is_script and _FINDS_ITSELF.search(text):  # It may climb from its own place by any means.
        homes += [os.path.join(here, *[".."] * n) for n in range(1, here.count("/") + MAX_LEVELS_UP + 2)]
    if not homes:
        return
    words = {word.rstrip(b".") for word in _FILE_NAME.findall(text)}
    folders: set[bytes] = set()
    if is_script:
        joined = _JOINT.sub(b"/", text)
        folders.update(_JOINED_ON.findall(joined))
        words |= {*_FILE_NAME.findall(joined), *folders}
        words |= {module.replace(b".", b"/") + b".py" for module in _MODULE.findall(text)}
    for home in homes:
        for word in words:
            path = os.path.normpath(os.path.join(home, os.fsdecode(word)))
            yield from (path + suffix for suffix in (suffixes if word.startswith(b"./") else ("",)))
            if word in folders:
                yield f"{path}/"


def _upwards(name: str, text: bytes) -> Iterator[str]:
    if b"../" in text:
        # A script is often run from the skill's folder, and not from its own.
        homes = {os.path.dirname(name), *([] if name.lower().endswith(_PROSE) or name.startswith("../") else [""])}
        for path in {*_PATH_UPWARDS.findall(text), *_PATH_AFTER_A_VARIABLE.findall(text)}:
            yield from (os.path.normpath(os.path.join(home, os.fsdecode(path).rstrip("."))) for home in homes)


def _text_of(file: File) -> bytes:
    return b"" if file.kind == "link" or len(file.data) > MAX_SEARCHED_BYTES or b"\0" in file.data else file.data


def _is_agent_config(name: str) -> bool:
    above = re.fullmatch(r"(?:\.\./){2,}(.*)", name)
    is_instructions = above and any(above[1] == adapter.instruction_file for adapter in ADAPTERS.values())
    return bool(is_instructions or _AGENT_CONFIG.search(name))
