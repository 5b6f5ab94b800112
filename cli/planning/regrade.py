"""The experiment of `eval regrade`: a stored suite run's trials under today's graders. No agent runs."""

import dataclasses
import logging

from msgspec.structs import replace

from cli.client import Client
from cli.planning.experiment import Comparison, Experiment, Task
from cli.planning.places import Places
from cli.planning.plain_suite import TARGET, ReadySuite, plan_suite
from cli.planning.planner import Planner
from cli.planning.preflight import Preflight, preflight
from cli.planning.skill_eval import grading_identity, header
from cli.subjects.finding import find_subjects
from cli.subjects.subject import Subject
from cli.verdicts.plan import ComparisonPlan, Options, SkillPlan, SuitePlan
from protocol.config import Config
from protocol.errors import InputError
from protocol.messages.history import StoredSuiteRun
from protocol.records import Trial

log = logging.getLogger(__name__)


async def regrade_skill_eval(
    client: Client, config: Config, stored: StoredSuiteRun, before: SkillPlan, options: Options, suite_run_id: str
) -> Experiment:
    found = preflight(config, options, find_subjects(config, options), with_agents=False)
    planner = Planner(client, config, found.judge, options.no_sandbox)
    comparisons = [
        await _comparison(planner, index, _subject(found, plan), plan) for index, plan in enumerate(before.measurements)
    ]
    plan = replace(
        before,
        options=options,
        measurements=tuple(comparison.plan for comparison in comparisons),
        judge=found.judge.model if found.judge else None,
        max_cost_usd=options.max_cost_usd or config.eval.max_cost_usd,
        regraded_from=stored.suite_run.suite_run_id,
    )
    concurrency = options.concurrency or config.eval.concurrency
    experiment = Experiment(header(plan, suite_run_id), plan, comparisons, concurrency, plan.max_cost_usd, found.judge)
    return _with_trials(experiment, stored)


async def regrade_suite(
    client: Client, config: Config, stored: StoredSuiteRun, before: SuitePlan, ready: ReadySuite, suite_run_id: str
) -> Experiment:
    assert stored.suite_report
    outline = replace(ready.outline, target=stored.suite_report.target, regraded_from=stored.suite_run.suite_run_id)
    experiment = await plan_suite(client, config, dataclasses.replace(ready, outline=outline), suite_run_id)
    inputs = "the set of cases, or an input"
    plan = experiment.plan
    assert isinstance(plan, SuitePlan)
    if plan.identity[inputs] != before.identity[inputs]:
        raise InputError(
            f"{before.file}: {inputs} has changed, so the stored answers do not fit. Use `harness suite run`"
        )
    # The answers are the earlier target's, so only that may add to them.
    plan = replace(plan, identity=plan.identity | {TARGET: before.identity.get(TARGET, "")})
    return _with_trials(dataclasses.replace(experiment, plan=plan), stored)


def _with_trials(experiment: Experiment, stored: StoredSuiteRun) -> Experiment:
    latest = {(t.measurement, t.case, t.arm, t.trial): t for t in stored.trials if t.score is not None or t.ungraded}
    trials = [
        _carried_over(trial, experiment.suite_run.suite_run_id, experiment.comparisons[index].tasks[case, arm])
        for (index, case, arm, _), trial in latest.items()
    ]
    comparisons = [
        dataclasses.replace(each, slots=[t.slot for t in trials if t.measurement == each.index and t.ungraded])
        for each in experiment.comparisons
    ]
    unfinished = "the run that was graded again had not finished" if stored.suite_run.verdict == "partial" else None
    return dataclasses.replace(experiment, comparisons=comparisons, earlier=trials, unfinished=unfinished)


def _subject(found: Preflight, plan: ComparisonPlan) -> Subject:
    same = [subject for subject in found.subjects if subject.head.name == plan.skill]
    if not same:
        raise InputError(f"{plan.folder}: the skill or its cases are no longer there")
    return next((subject for subject in same if str(subject.head.folder) == plan.folder), same[0])


async def _comparison(planner: Planner, index: int, subject: Subject, plan: ComparisonPlan) -> Comparison:
    stored = {case.name for case in plan.cases}  # An earlier release stored a case under its id.
    now = {next((name for name in case.names if name in stored), case.name): case for case in subject.cases}
    target = planner.config.eval_target.get(plan.target)
    if added := sorted(now.keys() - {case.name for case in (*plan.cases, *plan.held_cases)}):
        log.warning(
            "warning: %s has cases with no stored run, which this verdict leaves out: %s", plan.skill, ", ".join(added)
        )
    isolation = planner.isolation(subject, None)
    isolation = replace(isolation, expose=(*isolation.expose, *plan.expose))
    places, tasks, cases = await Places(planner).of(subject, None, isolation), dict[tuple[str, str], Task](), []
    for before in plan.cases:
        case = now.get(before.name)
        if case is None:
            raise InputError(f"{plan.folder}: the case {before.name} is no longer there")
        if planner.inputs(case) != before.inputs or (case.is_scored != before.scored and not plan.contenders):
            raise InputError(
                f"{case.source}: more than the graders has changed (the prompt, files, setup or limits), "
                "so the stored runs answer another task. Use `harness eval run`"
            )
        place = places[case.name]
        spec = planner.workspace(
            case, place.isolation, place.ready.sandbox, target.env if target else {}, plan.adapter, target
        )
        case = replace(case, name=before.name)
        task = Task(case, planner.graders(case), Trial(suite_run_id="", case=case.name), workspace=spec)
        tasks |= {(case.name, arm): task for arm in plan.arms}
        now_has = {"version": case.version, "should_trigger": case.should_trigger, "left_out": case.left_out}
        cases.append(replace(before, **now_has, broken=None))
    identity = plan.identity | grading_identity(planner, [now[case.name] for case in cases])
    judge = {"judge": planner.judge and planner.judge.model, "calibration": subject.calibration, "judge_misses": None}
    return Comparison(index, tasks, replace(plan, cases=tuple(cases), identity=identity, **judge))


def _carried_over(trial: Trial, suite_run_id: str, task: Task) -> Trial:
    """A trial that the agent failed still scores 0. A finished one has no score until it is graded again."""
    trial = replace(
        trial,
        suite_run_id=suite_run_id,
        case_version=task.case.version,
        grading=task.graders.digest,
        reused_from=trial.reused_from or trial.suite_run_id,
        judge_cost_usd=0.0,
        known_judge_cost_usd=0.0,
    )
    if trial.outcome not in ("completed", "error"):
        return trial
    return replace(trial.set_aside("not graded again"), ungraded=True)
