"""The experiment of `eval run`: a comparison for each skill on each target."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cli.client import Client
from cli.formats.case import Case
from cli.planning.experiment import MOST_AT_ONCE, Comparison, Experiment, Task
from cli.planning.places import Place, Places
from cli.planning.planner import Planner, trial_template
from cli.planning.preflight import Preflight
from cli.planning.targets import ChosenAgent
from cli.subjects.subject import Arm, Subject
from cli.subjects.suite_notes import notes_before_spending, suite_notes
from cli.text import first_few, plural
from cli.verdicts.collision import with_triggers_alone
from cli.verdicts.plan import ComparisonPlan, Options, PlannedCase, SkillPlan
from cli.verdicts.rule import USUAL_TRIALS, Rule, rule_for
from protocol.config import Config
from protocol.files.trees import digest
from protocol.messages.treatments import Delivery
from protocol.records import TRY, SuiteRun, Trial
from protocol.records.changed_files import shortened
from protocol.secrets.redaction import Redactor

MAX_SHOWN_PROMPT, MAX_SHOWN_CHECK_BYTES = 64_000, 4000
TRIGGER_TRIALS = 3


class _Seat(NamedTuple):
    """Where an arm runs."""

    agent: ChosenAgent
    places: Mapping[str, Place]  # By case.


async def plan_skill_eval(
    client: Client, config: Config, options: Options, found: Preflight, suite_run_id: str, places: Places | None = None
) -> Experiment:
    """`places` are those that an earlier experiment has prepared."""
    places = places or Places(Planner(client, config, found.judge, options.no_sandbox))
    concurrency, judge = options.concurrency or config.eval.concurrency, found.judge.model if found.judge else None
    agents, most_at_once = found.agents if found.subjects else [], concurrency or MOST_AT_ONCE
    planner, comparisons = places.planner, list[Comparison]()
    broken = (each.reason for each in found.unmeasured if each.is_broken)
    notes = [f"warning: the run cannot pass until this is mended: {reason}" for reason in broken]
    notes += [found.judge.note] if found.judge and found.judge.note else []
    for subject in found.subjects:
        for agent in agents:
            seats = dict[str | None, _Seat]()
            for name in dict.fromkeys((None, *(arm.target for arm in subject.arms))):
                own = found.own_agents[name] if name else agent
                seats[name] = _Seat(own, where := await places.of(subject, own, planner.isolation(subject, own)))
                notes += (note for place in where.values() for note in own.notes(judge, place.ready, most_at_once))
            blank = Trial(suite_run_id=suite_run_id, case="", measurement=len(comparisons))
            comparisons.append(_comparison(planner, options, blank, subject, seats, len(agents)))
    cap = options.max_cost_usd or config.eval.max_cost_usd
    share = cap / max(1, len(agents) * sum(not subject.rivals for subject in found.subjects))
    comparisons = [dataclasses.replace(c, plan=c.plan and replace(c.plan, max_cost_usd=share)) for c in comparisons]
    plan = SkillPlan(
        options=options,
        measurements=tuple(comparison.plan for comparison in comparisons if comparison.plan),
        unmeasured=tuple(found.unmeasured),
        judge=judge,
        max_cost_usd=cap,
    )
    return Experiment(
        suite_run=header(plan, suite_run_id),
        plan=plan,
        comparisons=comparisons,
        concurrency=concurrency,
        max_cost_usd=plan.max_cost_usd,
        judge=found.judge,
        secrets={
            f"{agent.name}_{name}": value
            for agent in (*agents, *found.own_agents.values())
            for name, value in agent.secrets.items()
        },
        reuses=not options.fresh,
        notes=[
            *dict.fromkeys(notes),
            *notes_before_spending([each.head for each in found.subjects]),
            *_outlook(comparisons),
        ],
    )


def header(plan: SkillPlan, suite_run_id: str) -> SuiteRun:
    skills = plan.options.labels or list(dict.fromkeys(planned.skill for planned in plan.measurements))
    title = first_few(skills, 3) or "nothing to measure"
    return SuiteRun(suite_run_id=suite_run_id, title=title, started_at=time.time())


def grading_identity(planner: Planner, cases: Sequence[Case]) -> dict[str, str]:
    graders = {f"the graders of {case.name}": planner.graders(case).digest for case in cases}
    return {"the judge": planner.judge.model if planner.judge else "", **graders}


def _comparison(
    planner: Planner, options: Options, blank: Trial, subject: Subject, seats: Mapping[str | None, _Seat], targets: int
) -> Comparison:
    head, (agent, places), config = subject.head, seats[None], planner.config
    target, first, rule = agent.agent.target, next(iter(places.values())).ready, _rule(config, options, subject)
    if subject.contenders:
        rule = replace(rule, comparisons=max(1, len(subject.arms) - 1) * targets)
    tasks, identity = dict[tuple[str, str], Task](), _identity(planner, subject, seats, rule)
    for case in subject.cases:
        delivery = options.delivery or case.delivery or head.repository.delivery
        identity[f"the delivery of {case.name}"] = _serving(config, delivery)
        for arm in subject.arms:
            tasks[case.name, arm.name] = _task(planner, blank, subject, case, arm, seats[arm.target], delivery)
    as_run, redactor = [c.as_run(config, no_sandbox=planner.no_sandbox) for c in subject.cases], Redactor(agent.secrets)
    plan = ComparisonPlan(
        gate=subject.gate,
        arms=tuple(arm.name for arm in subject.arms),
        tested=subject.tested,
        control=subject.control,
        contenders=subject.contenders,
        rivals=subject.rivals,
        repo=head.repository.name,
        skill=head.name,
        skill_version=head.version,
        base_version=subject.base.version if subject.base else None,
        folder=str(head.folder),
        target=agent.name,
        adapter=target.adapter,
        model=target.model,
        expose=agent.expose,
        cases=tuple(_planned_case(planner, options, rule, subject, case, redactor) for case in subject.cases),
        cases_left_out=subject.cases_left_out,
        rule=rule,
        min_recall=options.min_recall or config.eval.min_recall,
        min_precision=options.min_precision or config.eval.min_precision,
        calibration=subject.calibration,
        judge=planner.judge.model if planner.judge else None,
        has_own_endpoint=bool(target.base_url),
        # A tripped regression gate tops up whatever the cost: stopping at `trials` would fail harmless edits.
        needs_cost=not (options.max_trials or options.fixed or subject.base),
        notes=(*head.notes, *subject.notes, *suite_notes(head.suite, as_run)),
        identity=identity,
    )
    return Comparison(
        blank.measurement,
        tasks,
        with_triggers_alone(plan),
        cost_known=first.cost_known,
        usual_cost_usd=first.usual_cost_usd,
    )


def _identity(planner: Planner, subject: Subject, seats: Mapping[str | None, _Seat], rule: Rule) -> dict[str, str]:
    """What a resumed run must not have changed, by the words for it. A released agent may update itself at any time."""
    agents, places = [seat.agent for seat in seats.values()], seats[None].places
    return {
        "the skill": digest([arm.candidate.digest for arm in subject.arms]),
        "the set of other skills": digest([arm.candidate.others_digest for arm in subject.arms]),
        "the model": " ".join(agent.agent.target.model or "" for agent in agents),
        "the target's config": " ".join(agent.config_hash for agent in agents),
        "the agent's own files": " ".join(agent.own_version or "" for agent in agents),
        "the sandbox": next(iter(places.values())).ready.sandbox,
        "the set of cases": digest([case.name for case in subject.cases]),
        "the number of trials or a gate's limit": digest(rule),
        **grading_identity(planner, subject.cases),
        **{f"the image of {name}": digest(place.tools) for name, place in places.items() if place.isolation.container},
        **{f"the case {case.name}": planner.inputs(case) for case in subject.cases},
    }


def _task(
    planner: Planner, blank: Trial, subject: Subject, case: Case, arm: Arm, seat: _Seat, delivery: Delivery
) -> Task:
    candidate, agent, place, graders = arm.candidate, seat.agent, seat.places[case.name], planner.graders(case)
    target, ready, is_task = agent.agent.target, place.ready, candidate.kind == "a Harbor task"
    isolation = place.with_own_skills() if is_task and arm.has_it and delivery == "project" else place.isolation
    spec = planner.workspace(case, isolation, ready.sandbox, target.env, target.adapter, target)
    machine = (agent.config_hash, ready.agent_version or agent.own_version, ready.sandbox, place.tools)
    # The winner of a contest is the one that was luckiest, so its trials may stand for no other question.
    given = (_given_in(arm), list(map(_given_in, subject.arms))) if subject.contenders else _given_in(arm)
    template = replace(
        trial_template(blank.suite_run_id, case, agent, ready),
        measurement=blank.measurement,
        repo=candidate.repository.name,
        skill=candidate.name,
        skill_version=candidate.version,
        members=tuple(member.id for member in candidate.skills) if is_task else (),
        arm=arm.name,
        delivery=delivery,
        conditions=digest((case.name, planner.conditions(case), given, _serving(planner.config, delivery), machine)),
        grading=graders.digest,
    )
    treatment = replace(candidate.treatment(planner.client.offer, has_it=arm.has_it), delivery=delivery)
    name = f"eval/{template.repo}/{template.skill}/{case.name}/{arm.name}"
    request = planner.request(name, template, case, place.agent or agent, spec, treatment)
    return Task(case, graders, template, replace(request, ends_at_any_load=bool(subject.rivals)), spec)


def _given_in(arm: Arm) -> tuple[str, str | None]:
    return arm.candidate.others_digest, arm.candidate.digest if arm.has_it else None


def _planned_case(
    planner: Planner, options: Options, rule: Rule, subject: Subject, case: Case, redactor: Redactor
) -> PlannedCase:
    trials, scored = _trials(planner.config, options, case), _is_scored(subject, case)
    rounds = (trials or USUAL_TRIALS) if options.fixed else None
    return PlannedCase(
        name=case.name,
        version=case.version,
        prompt=shortened(redactor.text(case.prompt), "the prompt, which its case has whole", MAX_SHOWN_PROMPT)[0],
        inputs=planner.inputs(case),
        rounds=rounds if rounds or scored else min(TRIGGER_TRIALS, trials or rule.max_trials),
        scored=scored,
        should_trigger=case.should_trigger,
        left_out=case.left_out,
        checks=tuple(redactor.text(grader.asks(), MAX_SHOWN_CHECK_BYTES) for grader in case.graders),
    )


def _serving(config: Config, delivery: Delivery) -> str:
    """With the settings that sway what an agent finds and reads."""
    embedder = config.model_api and config.model_api.embedding_model
    return digest((embedder, config.skills.summary_max_chars)) if delivery == "search" else delivery


def _trials(config: Config, options: Options, case: Case) -> int | None:
    return options.trials or case.trials or config.eval.trials


def _is_scored(subject: Subject, case: Case) -> bool:
    """Where a trigger set is all that candidates are compared on, the score is for loading rightly."""
    return case.is_scored or (bool(subject.contenders) and not any(each.is_scored for each in subject.cases))


def _rule(config: Config, options: Options, subject: Subject) -> Rule:
    cases = subject.cases
    unset = USUAL_TRIALS if options.fixed else 1
    trials = max(_trials(config, options, case) or unset for case in cases)
    scored = sum(_is_scored(subject, case) for case in cases)
    return rule_for(config.eval, max(1, scored), trials, options.max_trials, fixed=options.fixed)


def _outlook(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for plan, cost_known in ((each.plan, each.cost_known) for each in comparisons if each.plan):
        if plan.tested == TRY:
            yield from plan.notes
            continue
        low, high = plan.least_runs, plan.runs_until(plan.round_range(cost_known)[1])
        runs = f"{low} to {high}" if low < high else str(low)
        line = f"{plan.title}: {plural(len(plan.cases), 'case')}, {runs} agent runs"
        if cost_known is False:
            line += f". The cost of {plan.model} is unknown (set [budget.prices])"
        elif cost_known is None and plan.needs_cost:
            trials = plural(plan.rule.unpriced_trials, "trial")
            line += f". If it reports no cost, it stops at {trials} of each case and arm"
        yield from (line, *plan.notes)
