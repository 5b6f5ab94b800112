"""`eval try` and `eval history`: finds the skill as it is on disk, and its past in the store and in git."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from cli.client import daemon
from cli.editing.history import Commit
from cli.editing.rounds import choose
from cli.editing.try_report import TryReport, comparable, try_report, try_summary
from cli.editing.trying import Trier
from cli.measuring.session import Session
from cli.planning.preflight import Preflight, preflight
from cli.reports.page.model import Page, plain_page
from cli.subjects.finding import find_subjects
from cli.subjects.subject import Subject
from cli.terminal import note as say
from cli.text import plural
from cli.vcs import git
from cli.verdicts.plan import ComparisonPlan, Options, SkillPlan
from cli.verdicts.stored import UNFINISHED, build_tried
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.decoding import suggest
from protocol.messages.history import GetSkillRuns, GetSuiteRun, StoredSuiteRun

MOST_COMMITS = 1000


def one_skill(config: Config, options: Options, adjust: Callable[[Subject], Subject] = lambda same: same) -> Preflight:
    """With all of its cases, so that a try can name those that it leaves out."""
    found = find_subjects(config, msgspec.structs.replace(options, case=()))
    found.subjects[:1] = map(adjust, found.subjects[:1])
    if len(found.subjects) > 1:
        names = ", ".join(subject.head.name for subject in found.subjects[:5])
        raise InputError(f"{options.paths[0]} holds several skills, such as {names}. Give the folder of one")
    if len(options.targets) + len(options.agents) > 1:
        raise InputError("a try runs on one agent, so give one --target or --agent")
    known = {name for subject in found.subjects for case in subject.cases for name in case.names}
    unknown = (name for name in options.case if known and name not in known)
    found.problems += [f"--case: no case to run is named `{name}`; {suggest(name, known)}" for name in unknown]
    ready = preflight(config, options, found)
    if len(ready.agents) > 1:
        say(f"A try runs on one agent: {ready.agents[0].name}. --target chooses another.")
    return replace(ready, agents=ready.agents[:1])


async def try_working_copy(
    session: Session, config: Config, options: Options, found: Preflight, runs: int | None = None, note: str = ""
) -> TryReport:
    (subject,), (agent,) = found.subjects, found.agents
    head, target = subject.head, agent.agent.target
    earlier = await session.client.ask(GetSkillRuns(head.repository.name, head.name))
    versions = {case.name: case.version for case in subject.cases}
    stored = comparable(earlier, versions, (agent.name, target.adapter, target.model))
    cases = [case.name for case in subject.cases if not options.case or set(options.case) & set(case.names)]
    trials = choose(cases, stored, runs, are_named=bool(options.case))
    say(f"{head.name} on {agent.name}: {plural(sum(trials.values()), 'agent run')}, of {', '.join(trials)}")
    tried = await Trier(session, config, options, found).run(head, trials, note=note)
    return try_report(tried, note, _plan_of(await session.client.ask(GetSuiteRun(tried.suite_run_id))), earlier)


def stored_try(stored: StoredSuiteRun, state: Path) -> TryReport:
    """The report of a stored try, compared only with the runs that came before it."""
    if (run := stored.suite_run).parent and not any(trial.skill for trial in stored.trials):
        raise InputError(f"{run.suite_run_id} is a step of another run; see `harness eval show {run.parent}`")
    plan = _plan_of(stored)
    runs = daemon.ask(GetSkillRuns(plan.repo, plan.skill), state)
    earlier = [each for each in runs if each.suite_run.started_at < run.started_at]
    cut_short = f"it was cut short, or {UNFINISHED}" if run.verdict == "partial" else None
    return try_report(build_tried(run, stored.trials, cut_short), run.note, plan, earlier)


def try_page(report: TryReport, state: Path, *, with_trials: bool) -> Page:
    page = plain_page(try_summary(report))
    if with_trials:  # Only HTML shows them.
        from cli.reports.page.skill_page import with_tried_trials

        return with_tried_trials(state, page)
    return page


def _plan_of(stored: StoredSuiteRun) -> ComparisonPlan:
    return msgspec.json.decode(stored.plan, type=SkillPlan).measurements[0]


def commits_of(folder: Path) -> dict[str, Commit]:
    """By version, the first commit that has it. An edit is often tried first, and committed later."""
    try:
        log = git.git_text(folder, "log", f"-{MOST_COMMITS}", "--no-show-signature", "--format=%H %s", "--", ".")
        prefix = git.git_text(folder, "rev-parse", "--show-prefix").removesuffix("/")
        commits: Sequence[Commit] = [Commit(*line.split(" ", 1)) for line in log.split("\n") if line]
        asked = "".join(f"{commit.id}:{prefix}\n" for commit in commits).encode(errors="surrogateescape")
        trees = git.git(folder, "cat-file", "--batch-check=%(objectname)", stdin=asked).decode(errors="replace")
    except git.GitError:
        return {}
    return dict(zip(trees.split("\n"), commits, strict=False))
