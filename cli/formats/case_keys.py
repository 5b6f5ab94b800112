"""The keys of `case.toml`, into which other formats are read too, and the folders that a case names."""

import os
import re
from pathlib import Path
from typing import Any

from cli.formats.case import Case, CaseSettings
from cli.formats.scope import Scope
from cli.grading.graders import parse_grader
from protocol.errors import InputError
from protocol.files.decoding import Text
from protocol.files.trees import Tree, read_tree
from protocol.system.confinement import check_hosts

CASE_FILE = "case.toml"
STARTER_PROMPT = "TODO: describe the task."

# Harness sets the first few. The rest would act on the programs that start a sandbox, outside it.
_RESERVED = re.compile(
    r"HOME|TMPDIR|PWD|PATH|HARNESS_.*|(?i:.*_proxy)|LD_.*|DYLD_.*|GCONV_PATH|BASH_ENV|ENV|NODE_OPTIONS|DOCKER_.*"
)


class CaseFile(CaseSettings, frozen=True, kw_only=True):
    scaffold: str | None = None
    fixtures: list[str] | None = None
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


def case_from(settings: CaseFile, name: str, source: Path) -> Case:
    """The case without its files."""
    graders = (parse_grader(table, source, f"grader[{number}]") for number, table in enumerate(settings.grader, 1))
    shared = {key: getattr(settings, key) for key in CaseSettings.__struct_fields__}
    case = Case(name=name, source=source, graders=tuple(graders), **shared)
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
