import argparse
import itertools
import os
import shlex
from pathlib import Path

from cli.formats.case_keys import CASE_FILE
from cli.formats.scope import named
from cli.terminal import show, show_verdict
from cli.text import money
from protocol.errors import InputError
from protocol.skills import EVALS, folder_meant, skill_file
from protocol.system import locations

STARTERS = Path(__file__).parents[1] / "starters"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("skill", nargs="?", type=Path, metavar="SKILL_DIR", help="add a starter case to this skill")
    drafting = parser.add_argument_group("drafts, in place of the starter case")
    drafting.add_argument("--draft", action="store_true", help="have an agent read the skill and write cases for it")
    drafting.add_argument("--agent", metavar="ADAPTER[:MODEL]", help="the author, on the login in your shell")
    drafting.add_argument("--target", metavar="NAME", help="the author, from the config")
    drafting.add_argument(
        "--no-sandbox", action="store_true", help="run the author and its checks with your own access"
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.draft and (arguments.agent or arguments.target):
        raise InputError("--agent and --target go with --draft")
    if arguments.draft:
        return _draft(arguments)
    if arguments.skill:
        _add_case(_one_skill(arguments.skill))
    else:
        _write_config(locations.config_file())
    return 0


def _write_config(path: Path) -> None:
    if os.path.lexists(path):
        show(f"{path} exists already, and was left as it is.")
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes((STARTERS / "harness.toml").read_bytes())
    show(f"Wrote {path}. Choose a target in it, then run `harness doctor`.")


def _one_skill(path: Path) -> Path:
    skill = folder_meant(path)
    if skill_file(skill) is None:
        raise InputError(f"{skill}: no SKILL.md here; give the folder of one skill")
    return skill


def _draft(arguments: argparse.Namespace) -> int:
    from cli.cases.drafts import TRIGGERS, draft_cases
    from cli.planning.targets import choose_targets
    from cli.verdicts.plan import Options
    from protocol.config import load_config

    skill, config = _one_skill(arguments.skill or Path()), load_config()
    targets, agents = (tuple(filter(None, [name])) for name in (arguments.target, arguments.agent))
    author, *others = choose_targets(config, targets, agents, None)
    if others:
        raise InputError("one agent writes the drafts; choose it with --agent or --target")
    options = Options(paths=(str(skill),), targets=targets, agent=agents, no_sandbox=arguments.no_sandbox)
    run, drafts, tries_usd = draft_cases(config, author, options, skill)
    show(f"Cost: {money(run.cost_usd)} to write the drafts, and {money(tries_usd)} to try them without the skill.")
    kept = [draft for draft in drafts if not (draft.problems or draft.is_too_easy)]
    for draft in kept:
        remarks = "; ".join(filter(None, ["its solution passes" * draft.has_solution, draft.remark]))
        show_verdict("ok", f"  {draft.path}" + f" ({remarks})" * bool(remarks))
    for draft in drafts:
        if draft.is_too_easy:
            show_verdict("set aside", f"{draft.name}: {draft.remark}")
        for problem in draft.problems:
            show_verdict("rejected", f"{draft.name}: {problem}")
    if apart := next((draft.path.parent for draft in drafts if draft not in kept), None):
        show(f"The drafts that will not run are in {apart}, each with its reason.")
    if all(draft.name == TRIGGERS for draft in kept):
        show(f"No draft was usable. See what the agent did: harness runs {run.run_id}")
        return 1
    show("A model wrote these drafts. Read and correct them before you trust a verdict, then:")
    how = f"--agent {author.name}" if arguments.agent else f"--target {author.name}"
    show(f"  harness eval run {shlex.quote(str(skill))} {how}")
    return 0


def _add_case(skill: Path) -> None:
    evals = named(skill, EVALS) or skill / EVALS
    folder = next(path for n in itertools.count(1) if not os.path.lexists(path := evals / f"case-{n}"))
    folder.mkdir(parents=True)
    (folder / CASE_FILE).write_bytes((STARTERS / CASE_FILE).read_bytes())
    show(f"Wrote {folder / CASE_FILE}. Fill in its prompt and graders, then:")
    show(f"  harness eval run {shlex.quote(str(skill))} --agent claude-code")
    show(f"Or have an agent write the cases: harness init {shlex.quote(str(skill))} --draft --agent claude-code")
