import argparse
import re
import shlex
from dataclasses import replace
from pathlib import Path

from cli.arguments import options
from cli.distill import draft
from cli.distill.case import as_argv, case_files, prove, write_case
from cli.distill.evidence import EVIDENCE_FILE, MergedFix, check_order, commit_named, linked_issue, merged_range
from cli.distill.fix import Fix, split_change
from cli.distill.literals import unstated_literals
from cli.distill.settings import add_settings, chosen_settings
from cli.distill.snapshot import snapshot
from cli.files import from_here
from cli.formats.case_keys import CASE_FILE
from cli.formats.case_toml import load_case
from cli.formats.scope import Scope
from cli.planning import targets
from cli.skills.lint import lint_skill
from cli.subjects.skill_folder import find_skill_folders
from cli.terminal import note, show, show_json, show_verdict
from cli.text import one_line, plural
from cli.vcs import git
from cli.vcs.forge.repository import Repository
from cli.vcs.forge.servers import known_servers, origin_of, require_server
from protocol.adapters import ADAPTERS
from protocol.config import Config, load_config
from protocol.errors import HarnessError, InputError
from protocol.files.decoding import read_text
from protocol.files.trees import read_tree
from protocol.records import Record
from protocol.skills import EVALS, SKILL_FILE, find_skills, folder_meant, skill_file

EXAMPLES = """\
examples:
  harness distill case skills/money --repo ../shop --base 1a2b3c --merge 4d5e6f --task issue.md --check "pytest -q"
  harness distill case skills/money --repo ../shop --pull 412 --check "pytest -q" --author claude

exit codes: 0 proven and written; 1 not red on the base, or not green on the merge; 2 bad input; 3 the author failed"""


class Distilled(Record, frozen=True, kw_only=True):
    schema: int = 1
    case: str
    proven: bool
    problems: list[str]
    evidence: MergedFix
    fix_files: list[str]
    hidden_tests: list[str]
    task_leak: bool
    quoted: list[str]
    unstated_literals: list[str]
    author_run_id: str | None = None
    lint: list[str] = []


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("skill", type=Path, metavar="SKILL_DIR", help="the skill's folder; it need not exist")
    fix = parser.add_argument_group("the evidence")
    fix.add_argument("--repo", type=Path, required=True, metavar="DIR", help="a clone that has the fix")
    fix.add_argument("--base", metavar="REV", help="the commit before the fix (default: the merge's first parent)")
    which = fix.add_mutually_exclusive_group(required=True)
    which.add_argument("--merge", metavar="REV", help="the commit with the fix")
    options.add_count(which, "--pull", "a merged pull request of its `origin`")
    fix.add_argument("--task", type=Path, metavar="FILE", help="the task statement (default: the issue --pull closed)")
    fix.add_argument("--check", required=True, metavar="COMMAND", help="the check that the fix made pass")
    case = parser.add_argument_group("the case")
    case.add_argument("--name", help="its folder in evals/ (default: from the pull request or the commit)")
    case.add_argument("--setup", metavar="COMMAND", help="run before the agent, to install what the check needs")
    case.add_argument("--test", action="append", default=[], metavar="GLOB", help="also a test; repeatable")
    case.add_argument("--not-test", action="append", default=[], metavar="GLOB", help="part of the fix; repeatable")
    case.add_argument("--author", metavar="TARGET", help="have this target, or this agent, draft the SKILL.md")
    case.add_argument("--no-sandbox", action="store_true", help="run the check and the author with your own access")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    config, skill = load_config(), _skill(arguments.skill)
    as_argv(arguments.check, "--check")
    author = _author(config, arguments.author, skill) if arguments.author else None
    repo = _top(arguments.repo)
    evidence, task = _evidence(arguments, config, repo)
    name = arguments.name or (f"pull-{evidence.pull}" if evidence.pull else f"fix-{evidence.merge[:8]}")
    if not re.fullmatch(r"[^\W_][\w.-]{0,99}", name):
        raise InputError("--name takes letters, digits, `-`, `_` and `.`, and starts with a letter or a digit")
    fix = _fix(arguments, repo, skill, evidence, task)
    files, folder = case_files(fix, task, evidence, arguments.setup), skill / EVALS / name
    if folder.exists() and (kept := read_tree(folder)) != files:
        if not author or kept.get(EVIDENCE_FILE) != files[EVIDENCE_FILE]:
            raise InputError(f"{folder} already holds another case; remove it, or pass another --name")
        note(f"{folder} is kept as you edited it")
        files, task = kept, load_case(folder / CASE_FILE, Scope(skill, skill)).prompt

    note(f"Running the check on the base, {evidence.base[:10]}, and on the merge, {evidence.merge[:10]}")
    problems, quoted = prove(config, files, no_sandbox=arguments.no_sandbox), fix.quoted_in(task)
    run_id, lint = None, []
    if not problems:
        if not folder.exists():
            write_case(folder, files)
        _warn_of_ignored(folder)
        if skill_file(skill) is None:
            (skill / SKILL_FILE).write_text(draft.outline(skill.name, evidence, fix), encoding="utf-8")
    if author and not problems:
        try:
            text, run_id = draft.authored(
                config, author, skill.name, task, repo, evidence, fix, sandbox=not arguments.no_sandbox
            )
        except HarnessError:
            note(f"The case is proven and kept in {folder}. The same command tries the author again.")
            raise
        (skill_file(skill) or skill / SKILL_FILE).write_text(text, encoding="utf-8")
        lint = [str(problem) for problem in lint_skill(find_skill_folders([skill])[0])]
    result = Distilled(
        case=str(folder),
        proven=not problems,
        problems=problems,
        evidence=evidence,
        fix_files=fix.files,
        hidden_tests=[name for name, file in fix.tests.items() if fix.scaffold.get(name) != file],
        task_leak=bool(quoted),
        quoted=quoted,
        unstated_literals=unstated_literals(fix, task),
        author_run_id=run_id,
        lint=lint,
    )
    show_json(result) if arguments.json else _present(result, from_here(skill))
    return 0 if result.proven else 1


def _skill(path: Path) -> Path:
    folder = folder_meant(path).resolve()
    if folder.is_file():
        raise InputError(f"{path} is a file; name the skill's folder")
    if skill_file(folder) is None and (inner := next(find_skills(folder), None)):
        raise InputError(f"{path} holds other skills, such as {inner.name}; name a folder for this one")
    return folder


def _author(config: Config, name: str, skill: Path) -> targets.Choice:
    if (existing := skill_file(skill)) and not draft.is_outline(existing):
        raise InputError(f"--author would replace {existing}; move it away, or leave --author out")
    is_adapter = name in ADAPTERS and name not in config.eval_target
    (choice,) = targets.choose_targets(config, [] if is_adapter else [name], [name] if is_adapter else [], None)
    targets.resolve_agent(choice, config)
    return choice


def _top(repo: Path) -> Path:
    if not repo.is_dir():
        raise InputError(f"--repo: {repo}: no such folder")
    try:
        git.git(repo, "rev-parse", "--git-dir")
    except git.GitError as error:
        raise InputError(f"--repo: {error}") from None
    return git.top_level(repo.resolve()) or repo.resolve()


def _evidence(arguments: argparse.Namespace, config: Config, repo: Path) -> tuple[MergedFix, str]:
    remote = origin_of(repo)
    task = read_text(arguments.task) if arguments.task else None
    if task is not None and (not task.strip() or "\0" in task):
        raise InputError(f"{arguments.task}: {'not UTF-8 text' if task.strip() else 'the task statement is empty'}")
    url, base = remote and remote.url, arguments.base and commit_named(repo, arguments.base, "--base")
    if arguments.pull:
        if remote is None:
            raise InputError(f"--pull: the `origin` of {repo} is not on GitHub or Gitea; pass --base and --merge")
        settings = chosen_settings(config, arguments.distiller)
        with Repository(require_server(remote, known_servers(config, arguments.forge, settings)), remote.name) as forge:
            pull = forge.pull(arguments.pull)
            before, merge = merged_range(repo, forge, pull, settings.revert_window_days)
            url, base, task = forge.url, base or before, task or linked_issue(forge, pull)
    elif task is None:
        raise InputError("--merge needs --task FILE, the task as it was asked")
    else:
        merge = commit_named(repo, arguments.merge, "--merge")
        base = base or commit_named(repo, f"{merge}^", "--base")
    check_order(repo, base, merge)
    day = git.git_text(repo, "show", "--no-patch", "--no-show-signature", "--format=%cs", merge)
    evidence = MergedFix(
        repository=url or None, pull=arguments.pull, base=base, merge=merge, merged_on=day, check=arguments.check
    )
    return evidence, task


def _fix(arguments: argparse.Namespace, repo: Path, skill: Path, evidence: MergedFix, task: str) -> Fix:
    base, merge = snapshot(repo, evidence.base, skill), snapshot(repo, evidence.merge, skill)
    fix = split_change(base, merge, evidence.check, task, arguments.test, arguments.not_test)
    if base == merge:
        raise InputError("the base and the merge have the same files, so there is no fix")
    if not fix.files:
        raise InputError("the change touches only tests; name the files that are the fix with --not-test")
    if submodules := [name for name, file in base.items() if file.kind == "folder"]:
        note(f"warning: submodules are left out of the snapshot: {', '.join(submodules)}")
    return replace(fix, scaffold={name: file for name, file in base.items() if file.kind != "folder"})


def _warn_of_ignored(folder: Path) -> None:
    top = git.top_level(folder)
    if top and (ignored := sorted(path for path in git.ignored_paths(top) if folder in path.parents)):
        note(
            f"warning: git ignores part of the case, such as {ignored[0].relative_to(folder)}. `distill propose` "
            f"includes it; to commit it yourself, use: git add --force {shlex.quote(str(folder))}"
        )


def _present(result: Distilled, skill: Path) -> None:
    for problem in result.problems:
        show_verdict("fail", problem)
    if result.proven:
        show_verdict("pass", f"{result.case}: the check fails on the base and passes on the merge")
    show(f"The fix (--test takes a file out): {one_line(', '.join(result.fix_files), 400)}")
    tests = one_line(", ".join(result.hidden_tests), 400) or "no changed file"
    show(f"Tests, for the graders only (--not-test takes a file out): {tests}")
    if not result.proven:
        show("Nothing was written. The check runs in the repository's top folder, and --setup installs what it needs.")
        return
    if result.quoted:
        show(f"warning: task_leak: the task quotes {plural(len(result.quoted), 'line')} of the fix. Edit `prompt`:")
        show("\n".join(f"  {one_line(line)}" for line in result.quoted[:10]))
    if result.unstated_literals:
        show(
            "warning: the hidden tests demand what only the fix holds, so a right fix in other words fails them. "
            "Give these in `prompt`, or loosen the tests in checks/:"
        )
        show("\n".join(f"  {one_line(literal)}" for literal in result.unstated_literals[:10]))
    if result.author_run_id:
        show(f"Drafted {skill / SKILL_FILE} in run {result.author_run_id}. Read it before you propose it.")
    elif (existing := skill_file(skill)) and draft.is_outline(existing):
        show(f"Fill in the TODOs of {existing}, or run this again with --author TARGET.")
    for problem in result.lint:
        show(problem)
    show(f"Next: harness distill propose {shlex.quote(str(skill))} --dry-run")
