"""The experiment of `suite run`: one arm, in which every case is put to one command, model or agent."""

import dataclasses
import functools
import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cli.client import Client
from cli.formats.case import Case
from cli.formats.yaml_suite import Suite, choose_cases, load_suite
from cli.grading.graders.base import Grader
from cli.grading.graders.message import Contains, ExactMatch
from cli.grading.judge import Judge
from cli.grading.labels.calibration import find_calibration
from cli.grading.labels.file import question_of, rubric_digest
from cli.planning import targets
from cli.planning.direct_targets import CommandTarget, DirectTarget, ModelTarget, run_custom
from cli.planning.experiment import MOST_AT_ONCE, Comparison, Experiment, Task
from cli.planning.host_process import HostProcesses
from cli.planning.judges import find_judge
from cli.planning.places import Places
from cli.planning.planner import Planner, trial_template
from cli.planning.targets import ChosenAgent
from cli.verdicts.plain.baseline import attach_baseline, read_baseline
from cli.verdicts.plan import SuiteOptions, SuitePlan
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.trees import digest
from protocol.messages.runs import RunTrial
from protocol.messages.treatments import Treatment
from protocol.records import MAX_SUMMARY_BYTES, SuiteRun, Trial
from protocol.reports.calibration import Calibration
from protocol.reports.suites import KIND, MAX_KEPT_BYTES, Bar, CaseResult, Check, SuiteReport
from protocol.secrets import secrets_among
from protocol.secrets.redaction import Redactor, head_and_tail

log = logging.getLogger(__name__)

CONCURRENCY = 4
TARGET = "the target or one of its files"  # Its key in a plan's identity.


@dataclass(frozen=True)
class ReadySuite:
    """A suite that has passed every check that needs no daemon."""

    suite: Suite
    cases: Sequence[Case]
    options: SuiteOptions
    target: DirectTarget | ChosenAgent | None  # None where stored answers are only graded.
    judge: Judge | None
    secrets: dict[str, str]
    outline: SuiteReport
    host: HostProcesses


def read_suite(
    config: Config, file: Path, options: SuiteOptions, host: HostProcesses, *, with_target: bool = True
) -> ReadySuite:
    suite = _with_model(load_suite(file), options.model) if options.model else load_suite(file)
    settings, cases = suite.settings, choose_cases(suite, options.tags, options.case, options.repeats)
    baseline = read_baseline(suite.file, Path(options.baseline) if options.baseline else None)
    if options.claim_improvement and not baseline:
        raise InputError("--claim-improvement needs a baseline; save one with `harness suite baseline`")
    target = _target(suite, config, host) if with_target else None
    judged = any(grader.needs_judge for case in cases for grader in case.graders)
    judge = find_judge(config, options.judge or settings.judge, no_sandbox=options.no_sandbox) if judged else None
    # A command, or a `custom` grader, can print anything in the caller's environment.
    secrets = secrets_among(os.environ) | (judge.secrets if judge else {})
    secrets |= {f"target_{name}": value for name, value in (target.secrets if target else {}).items()}
    redactor = Redactor(secrets)
    outline = SuiteReport(
        suite_run_id="",
        suite=suite.name,
        description=redactor.text(settings.description),
        version=settings.version,
        file=str(suite.file),
        target=redactor.text(target.name, 200) if target else "",
        started_at=time.time(),
        note=redactor.text("; ".join(filter(None, [options.note, options.model and f"model {options.model}"]))),
        filtered=len(cases) < len(suite.cases),
        bar=Bar(
            min_quality=settings.min_quality if options.min_quality is None else options.min_quality,
            min_slice=settings.min_slice if options.min_slice is None else options.min_slice,
            improvement=options.claim_improvement,
        ),
        max_cost_usd=options.max_cost_usd or config.eval.max_cost_usd,
        judge=judge.model if judge else None,
        calibration=_calibration(suite, judge, redactor) if judge else None,
        cases=tuple(_outline(case, options.repeats, redactor) for case in cases),
    )
    outline = attach_baseline(outline, baseline, suite) if baseline else outline
    return ReadySuite(suite, cases, options, target, judge, secrets, outline, host)


async def plan_suite(client: Client, config: Config, ready: ReadySuite, suite_run_id: str) -> Experiment:
    suite, target, outline = ready.suite, ready.target, replace(ready.outline, suite_run_id=suite_run_id)
    planner, redactor = Planner(client, config, ready.judge, ready.options.no_sandbox), Redactor(ready.secrets)
    usual = config.eval.concurrency if suite.settings.target.eval_target else CONCURRENCY
    concurrency = ready.options.concurrency or suite.settings.concurrency or usual
    agent, notes = target if isinstance(target, ChosenAgent) else None, list[str]()
    if suite.settings.target.eval_target:
        # The suite's folder holds the expected answers.
        isolation = targets.isolation(config, agent, hidden=[suite.file.parent], sealed=[suite.file])
        place = await Places(planner).of_case(ready.cases[0], agent, isolation)  # None names an image of its own.
        isolation, readiness, agent = place.isolation, place.ready, place.agent
        notes += agent.notes(outline.judge, readiness, concurrency or MOST_AT_ONCE) if agent else ()
        cost_known = readiness.cost_known
    else:
        cost_known = not isinstance(target, ModelTarget) or target.is_priced()
    if target and not cost_known:
        doubt = "is unknown" if cost_known is False else "may be unknown"
        notes.append(f"The cost of {target.name} {doubt}, so only the number of cases bounds it (set [budget.prices])")
    tasks, shell = {}, functools.partial(run_custom, ready.host, redactor)
    for case, result in zip(ready.cases, outline.cases, strict=True):
        template, spec = Trial(suite_run_id=suite_run_id, case=case.name, target=outline.target), None
        source: RunTrial | DirectTarget | None = None if isinstance(target, ChosenAgent) else target
        if suite.settings.target.eval_target:
            own = agent.agent.target if agent else None
            spec = planner.workspace(case, isolation, readiness.sandbox, own.env if own else {}, target=own)
        if agent and spec:
            template = trial_template(suite_run_id, case, agent, readiness)
            name, nothing = redactor.text(f"suite/{suite.name}/{case.name}"), Treatment(catalog=planner.offer({}))
            source = planner.request(name, template, case, agent, spec, nothing)
        tasks[case.name, ""] = Task(
            case, planner.graders(case), template, source, spec, case.retries + 1, result, shell
        )
    # Round by round, so that a run that is cut short has reached as many cases as it could.
    slots = [(case.id, "", repeat) for case in outline.cases for repeat in range(1, case.repeats + 1)]
    version = target.version if target and not isinstance(target, ChosenAgent) else template.agent_version
    identity = {
        TARGET: digest((suite.settings.target, agent and agent.config_hash, version)),
        "the set of cases, or an input": digest([(case.name, case.prompt) for case in ready.cases]),
        "a grader, the judge or the repeats": digest(([(c.version, c.repeats) for c in outline.cases], outline.judge)),
    }
    return Experiment(
        suite_run=SuiteRun(suite_run_id=suite_run_id, kind=KIND, title=suite.name, started_at=outline.started_at),
        plan=SuitePlan(file=outline.file, options=ready.options, identity=identity),
        comparisons=[Comparison(0, tasks, slots=sorted(slots, key=lambda slot: slot[2]))],
        concurrency=concurrency,
        max_cost_usd=outline.max_cost_usd or 0,
        judge=ready.judge,
        secrets=ready.secrets,
        notes=notes,
        outline=outline,
    )


def _with_model(suite: Suite, model: str) -> Suite:
    if not suite.settings.target.model:
        raise InputError(f"{suite.file}: --model replaces `target.model`, and this suite's target is not a model")
    settings = replace(suite.settings, target=replace(suite.settings.target, model=model))
    return dataclasses.replace(suite, settings=settings)


def _target(suite: Suite, config: Config, host: HostProcesses) -> DirectTarget | ChosenAgent:
    table = suite.settings.target
    if table.command:
        return CommandTarget(suite, table.command, host)
    if table.model:
        return ModelTarget(suite, table.model, config)
    return targets.resolve_agent(targets.choose_targets(config, [table.eval_target or ""], (), None)[0], config)


def _calibration(suite: Suite, judge: Judge, redactor: Redactor) -> Calibration | None:
    found = find_calibration(suite.file, judge.model)
    questions = (question_of(grader, redactor) for case in suite.cases for grader in case.graders)
    if found and not found.distrusted and not any(rubric_digest(q) in found.rubrics for q in questions if q):
        log.warning("The judge was calibrated on rubrics that have all changed since, so it counts as not calibrated")
        return None
    return found


def _label(grader: Grader, redactor: Redactor) -> str | None:
    if isinstance(grader, ExactMatch) and not grader.json:
        return redactor.text(grader.expected.strip(), 200)
    if isinstance(grader, Contains) and len(grader.parts) == 1 and not grader.negate:
        return redactor.text(grader.parts[0], 200)
    return None


def _outline(case: Case, repeats: int | None, redactor: Redactor) -> CaseResult:
    """The case as a report has it, before any answer."""
    checks = (
        Check(
            type=grader.type,
            asks=redactor.text(grader.asks(), MAX_SUMMARY_BYTES),
            judged=grader.needs_judge,
            criterion=role.criterion,
            gate=role.gate,
            weight=grader.weight,
            question=question_of(grader, redactor) if getattr(grader, "focus", "final") == "final" else None,
            label=_label(grader, redactor),
            any_case=getattr(grader, "ignore_case", False),
        )
        for grader, role in zip(case.graders, case.roles, strict=True)
    )
    shown = case.expected
    if shown is None and isinstance(own := getattr(case.graders[0], "expected", None), str):
        shown = own
    return CaseResult(
        id=case.name,
        version=case.version,
        input=head_and_tail(redactor.text(case.prompt), MAX_KEPT_BYTES),
        expected=None if shown is None else head_and_tail(redactor.text(shown), MAX_KEPT_BYTES),
        tags=case.tags,
        group=case.group,
        severity=case.severity,
        repeats=repeats or case.trials or 1,
        require=case.require,
        checks=tuple(checks),
    )
