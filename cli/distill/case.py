"""The files of a case, from a merged fix, and the proof that it is red on the base and green on the merge."""

import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import re2
import tomlkit

from cli.cases.check import check_cases
from cli.distill.evidence import EVIDENCE_FILE, MergedFix
from cli.distill.fix import Fix, is_comment, lines_of
from cli.formats.case_keys import CASE_FILE
from cli.grading.graders.patterns import match_pattern
from cli.subjects.repository import SkillRepository
from cli.subjects.skill_folder import SkillFolder
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.trees import File, Tree, under, write_tree
from protocol.skills import EVALS, SKILL_FILE

# There are other right answers than the merged one. So the check alone decides a trial, and the hunks together are
# worth less than the default `min_delta`: resembling the fix cannot promote a skill.
CHECK_WEIGHT = 95
HUNKS_WEIGHT = 5
MAX_HUNK_GRADERS = 5
MAX_LINE = 200

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?\[\]{}~#!\n]|^\s*(\w+=|(cd|export|exec|\.)\s)")
_NEEDS_BASH = re.compile(r"(^|[;&|(\n])\s*(source|\[\[)\s|pipefail|<\(")
_PREAMBLE = "# The command decides a trial. The other graders give a little credit for changes like the merged ones.\n"


def as_argv(command: str, flag: str) -> list[str]:
    if _NEEDS_BASH.search(command):
        return ["bash", "-c", command]
    try:
        words = ["sh", "-c", command] if _NEEDS_SHELL.search(command) else shlex.split(command)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if not words:
        raise InputError(f"{flag} is empty")
    return words


def case_files(fix: Fix, task: str, evidence: MergedFix, setup: str | None) -> Tree:
    check = as_argv(evidence.check, "--check")
    if fix.deleted_tests:  # They may fail on any right answer.
        check = ["sh", "-c", f"rm -f -- {shlex.join(fix.deleted_tests)}; {shlex.join(check)}"]
    likenesses = hunk_graders(fix)[:MAX_HUNK_GRADERS]
    settings: dict[str, Any] = {"prompt": task.strip() + "\n"}
    if setup is not None:
        settings["setup"] = as_argv(setup, "--setup")
    if fix.deleted:
        settings["solution_deletes"] = fix.deleted
    settings["threshold"] = CHECK_WEIGHT / (CHECK_WEIGHT + HUNKS_WEIGHT)
    graders = [{"type": "command", "run": check, "weight": CHECK_WEIGHT}]
    graders += [{**grader, "weight": HUNKS_WEIGHT // len(likenesses)} for grader in likenesses]
    prompt = tomlkit.string(str(settings["prompt"]), multiline=True)
    tables = [tomlkit.dumps(settings | {"prompt": prompt}), _PREAMBLE.rstrip()]
    tables += [f"[[grader]]\n{tomlkit.dumps(grader)}" for grader in graders]
    return {
        CASE_FILE: File("\n".join(tables).encode()),
        EVIDENCE_FILE: File(tomlkit.dumps(msgspec.to_builtins(evidence)).encode()),
        **under("scaffold", fix.scaffold),
        **under("checks", fix.tests),
        **under("solution", fix.solution),
    }


def hunk_graders(fix: Fix) -> list[dict[str, Any]]:
    """One for each file that the fix touched, each false on the base and true on the merge."""
    graders: list[dict[str, Any]] = []
    for name, file in fix.solution.items():
        if pattern := _telling_pattern(fix, name):
            graders.append({"type": "file_regex", "path": name, "pattern": pattern})
        elif name not in fix.scaffold and file.kind != "link":
            graders.append({"type": "file_exists", "path": name})
    gone = [name for name in fix.deleted if not any(other.startswith(f"{name}/") for other in fix.solution)]
    graders += [{"type": "file_exists", "path": n, "absent": True} for n in gone if fix.scaffold[n].kind != "link"]
    return [grader for grader in graders if not re.search(r"[*\\]|^~", grader["path"])]  # No grader takes such a path.


def _telling_pattern(fix: Fix, name: str) -> str | None:
    """The added line with the most words that are new to its file, whatever the spacing."""
    lines = [line for line in fix.new_lines(name) if len(line) <= MAX_LINE and not is_comment(line)]
    before = "\n".join(lines_of(fix.scaffold.get(name))) if lines else ""
    known = set(re.findall(r"\w+", before))
    for line in sorted(lines, key=lambda line: -len(set(re.findall(r"\w+", line)) - known))[:20]:
        pattern = r"\s*".join(re2.escape(token) for token in re.findall(r"\w+|\S", line))
        if match_pattern(pattern, [line], name).passed and not match_pattern(pattern, [before], name).passed:
            return pattern
    return None


def write_case(folder: Path, files: Tree) -> None:
    """Whole or not at all: half a scaffold would still load as a case."""
    unfinished = folder.with_name(f".{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    try:
        write_tree(files, unfinished)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def prove(config: Config, files: Tree, *, no_sandbox: bool) -> list[str]:
    """Run the graders in a trial's sandbox, on the scaffold and on the solution. Gives what is wrong."""
    with tempfile.TemporaryDirectory(prefix="harness-case-") as temporary:
        root = Path(temporary).resolve()
        write_tree({SKILL_FILE: File(b"A candidate.\n"), **under(f"{EVALS}/case", files)}, root / "skill")
        subject = SkillFolder(SkillRepository(root), root / "skill")
        (checked,) = check_cases(config, [subject.candidate(alone=True)], no_sandbox=no_sandbox)
    return [_in_terms_of_the_fix(problem.replace(f"{checked.file}: ", "")) for problem in checked.problems]


def _in_terms_of_the_fix(problem: str) -> str:
    if "untouched scaffold" in problem:
        return "the check does not fail on the base, so an agent that does nothing would pass"
    return problem.replace("command fails on solution/", "the check does not pass on the merge")
