"""Finds the suites in a repository, and the skill that each belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cli.formats.evals_json import OWNER_KEYS, is_result
from cli.formats.fields import DATA_SUFFIXES, plain_key, read_data
from cli.formats.plugin_eval import is_case_folder
from cli.formats.plugin_mocks import MANIFEST, manifest_of
from cli.formats.promptfoo_files import CONFIG_NAME, Config, is_config
from cli.formats.vally import skills_loaded
from protocol.errors import InputError
from protocol.files.decoding import MAX_TEXT_BYTES, read_text
from protocol.files.trees import LITTER
from protocol.skills import EVALS

_SUITE_NAME = re.compile(r"(?i)(.*[-_.])?(evals?|evaluations?|triggers?|queries|test[-_]?cases|scenarios)([-_.].*)?")
_SUITE_FOLDERS = frozenset({EVALS, "eval", "evaluations"})
_NEVER_SEARCHED = LITTER | {".git", ".github", "node_modules"}
# Inside a suite's folder, these hold the input of cases or the output of runs.
_NO_SUITES = re.compile(
    r"(?i)[._].*|files|fixtures?|inputs?|outputs?|results?|runs|history|mocks|environment|(.*-)?workspace|iteration-.*"
)
# A skill about evals ships suites as examples, for the agent to read.
_RESOURCES = frozenset({"references", "reference", "assets", "templates", "examples", "scripts", "schemas", "docs"})
_CASE_FILES = frozenset({"case.toml", "task.toml"})
_OTHER_SUFFIXES = (".py", ".ts", ".js", ".mjs", ".md", ".csv", ".tsv", ".toml", ".xml")
_A_TASK = re.compile(r"""(?im)(^|[{,\s-])["']?(prompts?|user_?prompt|question|query|task|input|vars)["']?\s*[:,]""")
_A_LIST_OF_TESTS = re.compile(r"""(?m)^\W*(stimuli|providers|defaultTest)["']?\s*:|^\W*vars["']?\s*:""")
_A_CHECK = re.compile(r"(?i)trigger|expect|must|forbid|assert|ground_?truth|rubric|grader|criteria|checks")


@dataclass
class SuitePaths:
    """By a skill's folder. What belongs to no one skill is under None."""

    suites: dict[Path | None, list[Path]] = field(default_factory=lambda: defaultdict(list))
    others: dict[Path | None, list[Path]] = field(default_factory=lambda: defaultdict(list))  # Programs, or prose.
    listed: dict[Path, list[Path]] = field(default_factory=lambda: defaultdict(list))  # By a skill's configs.


def looks_like_suite(path: Path) -> bool:
    """Whether a data file has tasks and checks, whatever its format."""
    with suppress(InputError):
        text = read_text(path)
        has_words = _A_CHECK.search(text) and (_A_TASK.search(text) or "should_" in text)
        if not (has_words or _A_LIST_OF_TESTS.search(text)):
            return False
        with suppress(InputError):  # It is refused, by name, once it is read.
            return not is_result(read_data(path))
        return True
    return False


def tasks_in(folder: Path) -> Iterator[Path]:
    """The data files at the top of a folder of cases that hold tasks, with or without checks."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        with suppress(InputError):
            is_data = path.suffix.lower() in DATA_SUFFIXES and path.is_file() and not is_too_large(path)
            if is_data and _A_TASK.search(read_text(path)) and not is_result(read_data(path)):
                yield path


def suite_files(folder: Path) -> list[Path]:
    """The files in a folder of cases that may hold a list of them, `evals.json` first."""
    found = [path for path in _walk(folder, inside=True) if _is_suite_file(path)]
    return sorted(found, key=lambda path: (path.name.lower() != "evals.json", len(path.parts), path))


def other_files(suites: Sequence[Path]) -> list[Path]:
    """The programs and the prose in folders of cases."""
    found = (path for suite in suites if suite.is_dir() for path in _walk(suite, inside=True))
    return [path for path in found if _is_other(path)]


def may_be_a_project(folder: Path) -> bool:
    """Whether it has a place for suites at its top. Outside git, no other folder above a skill is searched."""
    with suppress(OSError):
        names = os.listdir(folder)
        has_folder = any(name.lower() in (*_SUITE_FOLDERS, "test", "tests", "testing", "benchmarks") for name in names)
        return has_folder or any(CONFIG_NAME.fullmatch(n) or _SUITE_NAME.fullmatch(n) for n in names if "." in n)
    return False


def moved_evals(plugin: Path) -> Path | None:
    """Where a plugin's manifest says that its cases are."""
    settings = manifest_of(plugin).get("experimental")
    given = settings.get(EVALS) if isinstance(settings, dict) else None
    is_inside = isinstance(given, str) and given.strip("./") and ".." not in given and "\0" not in given
    return path if is_inside and os.path.isdir(path := plugin / str(given).strip("/")) else None


def find_places(root: Path, skills: Mapping[Path, Sequence[str]], is_ignored: Callable[[Path], bool]) -> SuitePaths:
    """`skills` gives the names of the skill in each folder. What a skill has in its own `evals/` is not listed."""
    places, by_name = SuitePaths(), defaultdict(list)
    for folder, names in skills.items():
        for name in {name.lower() for name in names}:
            by_name[name].append(folder)
    for path in _walk(root, is_ignored):
        home = next((folder for folder in path.parents if folder in skills), None)
        inner = [part.lower() for part in path.relative_to(home or root).parts[:-1]]
        if (home and inner[:1] == [EVALS]) or not _RESOURCES.isdisjoint(inner):
            continue
        is_suite = path.is_dir() or _is_suite_file(path)
        if is_suite or _is_other(path):
            owners: Sequence[Path | None] = _owners(path, root, home, skills, by_name)
            listed = _listed_by(path, root, by_name) if is_suite and not path.is_dir() else None
            if listed is not None and not (home and home != root):
                owners = [*dict.fromkeys(f for names in listed.values() for name in names for f in by_name[name])] or [
                    owner for owner in owners or [home] if owner and _speaks_of(path, root, owner, skills[owner])
                ]
            for owner in owners or [None]:
                (places.suites if is_suite else places.others)[owner].append(path)
                if owner and listed:  # No arm may read these either.
                    places.listed[owner] += listed
    return places


def _listed_by(path: Path, root: Path, known: Collection[str]) -> dict[Path, list[str]] | None:
    """For a promptfoo config, the files of its tests, each with the skills that they are for."""
    listed: dict[Path, list[str]] | None = None
    with suppress(InputError):
        if is_config(path):
            listed = defaultdict(list)
            config = Config(path, root)
            for test in config.tests():
                listed[test.file] += config.skills_of(test, known)
    return listed


def _speaks_of(config: Path, root: Path, folder: Path, names: Sequence[str]) -> bool:
    """A repository with one skill may have a config that tests its application, and not that skill."""
    is_a_skills_repository = not any(part.startswith(".") for part in folder.relative_to(root).parts)
    if folder == root or (is_a_skills_repository and not _SUITE_FOLDERS.isdisjoint(config.relative_to(root).parts)):
        return True
    text = str(config.relative_to(root))
    with suppress(InputError):
        text += read_text(config)
    words = set(re.findall(r"[\w-]+", text.lower()))
    return "SKILL.md" in text or ("skill" in text.lower() and not words.isdisjoint(map(str.lower, names)))


def _is_other(path: Path) -> bool:
    return path.suffix.lower() in _OTHER_SUFFIXES and path.stem.lower() not in ("readme", "__init__")


def _is_suite_file(path: Path) -> bool:
    is_data = path.suffix.lower() in DATA_SUFFIXES and not path.is_dir()
    return _is_named_as_suite(path) or (is_data and (is_too_large(path) or looks_like_suite(path)))


def _is_named_as_suite(path: Path) -> bool:
    name = path.name.lower()
    return name in ("evals.json", "eval.yaml") or bool("promptfooconfig" in name and CONFIG_NAME.fullmatch(name))


def is_too_large(path: Path) -> bool:
    """Such a file is only named, since it may be a case's input. One with a suite's own name is refused."""
    return path.is_file() and path.stat().st_size > MAX_TEXT_BYTES and not _is_named_as_suite(path)


def _walk(start: Path, is_ignored: Callable[[Path], bool] = lambda _: False, *, inside: bool = False) -> Iterator[Path]:
    """The folders of single cases, and the files that are named as suites or lie in a folder of them."""
    pending = [(start, inside)]
    moved: set[Path | None] = set()
    for folder, in_suite in pending:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        names = {entry.name.lower() for entry in entries}
        if in_suite and (names & _CASE_FILES or is_case_folder(folder)) and folder.name.lower() != EVALS:
            yield folder
            continue
        if "pyvenv.cfg" in names and folder != start:
            continue
        moved.add(moved_evals(folder) if ".claude-plugin" in names else None)
        has_config = any(map(CONFIG_NAME.fullmatch, names))
        for entry in entries:
            path = folder / entry.name
            if not entry.is_dir(follow_symlinks=False):
                is_suite = _SUITE_NAME.fullmatch(entry.name) and path.suffix.lower() in DATA_SUFFIXES
                is_named = bool(in_suite or is_suite or CONFIG_NAME.fullmatch(entry.name))
                is_named = is_named or (has_config and _is_another_config(path))
                if is_named and not entry.name.startswith(".") and entry.is_file() and not is_ignored(path):
                    yield path
            elif entry.name not in _NEVER_SEARCHED and not is_ignored(path):
                holds_input = in_suite and bool(_NO_SUITES.fullmatch(entry.name))
                holds_input = holds_input or ("eval.yaml" in names and not os.path.isfile(path / "eval.yaml"))
                if not holds_input and not entry.name.endswith("-workspace"):
                    pending.append((path, in_suite or path in moved or entry.name.lower() in _SUITE_FOLDERS))


def _is_another_config(path: Path) -> bool:
    """Beside one config of promptfoo, the others can have any name."""
    with suppress(InputError):
        return path.suffix.lower() in (".yaml", ".yml") and is_config(path)
    return False


def _owners(
    path: Path, root: Path, home: Path | None, skills: Mapping[Path, object], by_name: Mapping[str, list[Path]]
) -> list[Path]:
    if home and home != root:
        return [home]
    parts = path.relative_to(root).parts
    stated = _stated(path)
    stem = re.sub(r"(?i)([-_.](evals?|triggers?|tests?|vally|promptfoo(config)?))+$", "", path.stem)
    # A plugin is often named as one of its skills, so only the folders below its own count.
    plugin = next((folder for folder in path.parents if (folder / MANIFEST).is_file()), root)
    below = path.relative_to(plugin if plugin.is_relative_to(root) else root).parts[-2::-1]
    owners = [folder for name in stated for folder in _nearest(by_name.get(name, []), root, parts)]
    for name in () if owners or stated else (stem, *below):
        if owners := _nearest(by_name.get(name.lower(), []), root, parts):
            break
    if owners:
        return owners
    around = next((folder.parent for folder in path.parents if folder.name.lower() in _SUITE_FOLDERS), plugin)
    inside = [folder for folder in skills if folder.is_relative_to(around) and around.is_relative_to(root)]
    return inside if len(inside) == 1 and not stated else _by_environment(path, skills)


def _by_environment(path: Path, skills: Mapping[Path, object]) -> list[Path]:
    """The skills that a Vally suite, or one of its stimuli, loads alone."""
    with suppress(InputError):
        data = read_data(path)
        if isinstance(data, dict) and isinstance(stimuli := data.get("stimuli"), list):
            loaded = ({*skills_loaded(data, path), *skills_loaded(each, path)} for each in stimuli)
            return list(
                dict.fromkeys(folder for each in loaded if len(each) == 1 for folder in each if folder in skills)
            )
    return []


def _nearest(folders: list[Path], root: Path, parts: tuple[str, ...]) -> list[Path]:
    """Of skills with one name, those whose path has most in common with the suite's."""
    shared = {folder: len(set(folder.relative_to(root).parts) & set(parts)) for folder in folders}
    return [folder for folder in folders if shared[folder] == max(shared.values())]


def _stated(path: Path) -> list[str]:
    """The skills that a suite says it is for: at its top, or else case by case."""
    with suppress(InputError):
        data = read_data(path)
        top = data if isinstance(data, dict) else {"evals": data}
        cases = [entry for entries in top.values() if isinstance(entries, list) for entry in entries]
        for tables in ([data], [top.get("tags")], cases):
            given = (v for t in tables if isinstance(t, dict) for k, v in t.items() if plain_key(k) in OWNER_KEYS)
            paths = (re.sub(r"(?i)/SKILL\.md$", "", v.strip().rstrip("/")) for v in given if isinstance(v, str))
            if names := list(dict.fromkeys(re.split("[/:]", name)[-1].lower() for name in paths)):
                return names
    return []
