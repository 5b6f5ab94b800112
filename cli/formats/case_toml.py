"""The case format: `evals/<case>/case.toml` and the folders beside it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from cli.formats.case import Case, Dockerfile, Selection
from cli.formats.scope import Scope, named
from cli.grading.graders import parse_grader
from protocol.errors import InputError
from protocol.files.decoding import Amount, Argv, Positive, Table, Text, decode, read_text, read_toml
from protocol.files.trees import LITTER, Tree, read_file, read_tree, under
from protocol.messages.treatments import Delivery
from protocol.skills import EVALS
from protocol.system.confinement import NetworkMode, check_hosts

CASE_FILE = "case.toml"
STARTER_PROMPT = "TODO: describe the task."

_PLAIN_KEYS = "prompt trials max_turns timeout_seconds setup threshold delivery may_edit solution_deletes".split()
_PLAIN_KEYS += "replies network allow_hosts max_memory_mb max_processes max_disk_mb keep_running".split()
_PLAIN_KEYS += ["env", "setup_once", "deny_hosts", "user", "max_replies", "selected"]
_MISNAMED = re.compile(r"cases\.toml|cases?\.(toml.+|tml|yml|txt)", re.IGNORECASE)
# Harness sets the first few. The rest would act on the programs that start a sandbox, outside it.
_RESERVED = re.compile(
    r"HOME|TMPDIR|PWD|PATH|HARNESS_.*|(?i:.*_proxy)|LD_.*|DYLD_.*|GCONV_PATH|BASH_ENV|ENV|NODE_OPTIONS|DOCKER_.*"
)


class CaseFile(Table, frozen=True, kw_only=True):
    prompt: str
    replies: tuple[Text, ...] = ()
    user: Text | None = None
    max_replies: Positive | None = None
    selected: Selection | None = None
    trials: Positive | None = None
    max_turns: Positive | None = None
    timeout_seconds: Amount | None = None
    max_memory_mb: Positive | None = None
    max_processes: Positive | None = None
    max_disk_mb: Positive | None = None
    network: NetworkMode | None = None
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    keep_running: bool = False
    scaffold: str | None = None
    fixtures: list[str] | None = None
    setup: Argv | None = None
    setup_once: bool = False
    env: dict[str, str] = {}
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    delivery: Delivery | None = None
    solution_deletes: tuple[str, ...] = ()  # Files or folders of the scaffold that solution/ does away with.
    may_edit: tuple[str, ...] = ()  # Files that steer the test runner, and that the agent may change.
    image: Text | None = None
    dockerfile: Text | None = None
    grader: list[dict[str, Any]] = []  # Each is checked by the grader that its `type` names.

    def __post_init__(self) -> None:
        check_hosts(self.allow_hosts, self.deny_hosts)
        if not self.prompt.strip():
            raise ValueError("`prompt` is empty")
        if not all(reply.strip() for reply in self.replies):
            raise ValueError("one of `replies` is empty")
        if self.user is not None and not self.user.strip():
            raise ValueError("`user` is empty")
        if self.user and self.replies:
            raise ValueError("set `user` or `replies`, not both")
        if self.max_replies and not self.user:
            raise ValueError("`max_replies` needs a `user`")
        if self.prompt.strip() == STARTER_PROMPT:
            raise ValueError("`prompt` is still the starter's TODO; write the task and its graders")
        if self.image and self.dockerfile:
            raise ValueError("set `image` or `dockerfile`, not both")
        if self.setup_once and not self.setup:
            raise ValueError("`setup_once` needs a `setup`")
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise ValueError(f"`env`: {name!r} cannot be an environment variable")
            if _RESERVED.fullmatch(name):
                raise ValueError(f"`env.{name}` is reserved: it would change how the trial is set up or confined")
        if not self.grader:
            raise ValueError("no [[grader]]: a case that checks nothing cannot tell the arms apart")


def load_cases(suite: Path, scope: Scope) -> list[Case]:
    own = suite if suite.name.lower() == CASE_FILE else suite.name.lower() != EVALS and named(suite, CASE_FILE)
    if own:
        return [load_case(own, scope)]
    cases = []
    for folder in sorted(suite.iterdir()) if suite.is_dir() else []:
        if folder.is_file() and folder.name.lower() == CASE_FILE:
            raise InputError(f"{folder}: each case needs a folder of its own, as in {EVALS}/NAME/{CASE_FILE}")
        if not folder.is_dir() or folder.name.startswith(("_", ".")) or folder.name in LITTER:
            continue
        if source := named(folder, CASE_FILE):
            cases.append(load_case(source, scope))
        elif misnamed := next((path for path in folder.iterdir() if _MISNAMED.fullmatch(path.name)), None):
            raise InputError(f"{misnamed}: a case's file must be named {CASE_FILE}")
        elif deeper := min(folder.glob(f"*/{CASE_FILE}"), default=None):
            raise InputError(
                f"{deeper}: a case's folder must be directly in {EVALS}/. "
                f"If this is no case to run, rename {folder.name} to _{folder.name}"
            )
    return cases


def load_case(source: Path, scope: Scope) -> Case:
    settings = decode(CaseFile, read_toml(source), source)
    folder, root = source.parent, scope.root

    def read(key: str, name: str) -> Tree:
        path = Path(os.path.realpath(folder / name.replace("\\", "/").replace("\0", "")))
        if not path.exists():
            raise InputError(f"{source}: `{key}`: {name} does not exist")
        if folder.resolve().is_relative_to(path) or path == source.resolve():
            raise InputError(f"{source}: `{key}`: {name} holds the case itself, which the agent must not see")
        if path == scope.skill_file:
            raise InputError(f"{source}: `{key}`: {name} is the skill itself, which the without-arm must not see")
        if not path.is_relative_to(root):
            raise InputError(f"{source}: `{key}`: {name} is outside {root}")
        if path.is_file():
            return {path.name: read_file(path)}
        tree = read_case_folder(path, scope, is_hidden=key in ("checks", "solution"))
        tree |= under(".git", read_tree(path / ".git") if (path / ".git").is_dir() else {})
        return under(path.name, tree) if key == "fixtures" and path.name.lower() != key else tree

    def conventional(key: str) -> Tree:
        found = named(folder, key)
        return read(key, found.name) if found else {}

    fixtures = conventional("fixtures") if settings.fixtures is None else {}
    for name in settings.fixtures or []:
        more = read("fixtures", name)
        if clash := fixtures.keys() & more.keys():
            raise InputError(f"{source}: `fixtures`: two entries give {min(clash)}")
        fixtures |= more
    scaffold = read("scaffold", settings.scaffold) if settings.scaffold else conventional("scaffold")
    deleted = tuple(os.path.normpath(name.replace("\\", "/")) + "/" for name in settings.solution_deletes)
    return replace(
        case_from(settings, folder.name, source),
        image=settings.image,
        dockerfile=_dockerfile(settings.dockerfile, source, scope) if settings.dockerfile else None,
        scaffold=scaffold,
        fixtures=fixtures,
        checks=conventional("checks"),
        solution=conventional("solution") or ({} if deleted else None),
        deleted_by_solution=frozenset(path for path in scaffold if f"{path}/".startswith(deleted)),
    )


def _dockerfile(name: str, source: Path, scope: Scope) -> Dockerfile:
    """It is built from its own folder, less what a `COPY . .` must not hand to the agent."""
    path, case = Path(os.path.realpath(source.parent / name.replace("\\", "/"))), source.parent.resolve()
    if not path.is_file() or not path.is_relative_to(scope.root):
        raise InputError(f"{source}: `dockerfile`: {name} is not a file in {scope.root}")

    def is_secret(entry: Path) -> bool:
        of_a_case = entry.name.lower() in (CASE_FILE, "checks", "solution") and named(entry.parent, CASE_FILE)
        return bool(of_a_case) or entry in (case, scope.folder, scope.skill_file) or entry.name.lower() == EVALS

    return Dockerfile(read_text(path), read_tree(path.parent, skip=is_secret))


def case_from(settings: CaseFile, name: str, source: Path) -> Case:
    """The case without its files."""
    tables = enumerate(settings.grader, 1)
    case = Case(
        name=name,
        source=source,
        graders=tuple(parse_grader(table, source, f"grader[{number}]") for number, table in tables),
        **{key: getattr(settings, key) for key in _PLAIN_KEYS},
    )
    if not case.is_scored and case.should_trigger is None:
        raise InputError(
            f"{source}: every grader only tests whether the skill was loaded, which the without-arm "
            "can never do; add one that checks the work"
        )
    return case


def read_case_folder(folder: Path, scope: Scope, *, is_hidden: bool = False) -> Tree:
    """A link to another file of the repository is read through. One that could only dangle in a trial is refused."""

    root, own = scope.root, scope.skill_file or folder.resolve()

    def may_follow(target: Path) -> bool:
        gives_it_away = own.is_relative_to(target) or target.name.lower() == CASE_FILE
        return target.is_relative_to(root) and ".git" not in target.parts and (is_hidden or not gives_it_away)

    tree = read_tree(folder, follow=may_follow)
    for name, file in tree.items():
        target = os.fsdecode(file.data) if file.kind == "link" else ""
        leaves = os.path.normpath(os.path.join(os.path.dirname(name), target)).startswith("../")
        if leaves and (is_hidden or (folder / name).exists()):
            raise InputError(
                f"{folder / name}: a link to {target}, which a trial cannot have: it is missing, outside {root}, "
                "or the skill or the case itself"
            )
    return tree
