"""The experiment of `eval run`: a comparison for each skill on each target."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from cli.client import Client
from cli.experiment.discovery import SkillFolder
from cli.experiment.harbor_tasks import TaskFolder
from cli.experiment.model import MOST_AT_ONCE, Arm, Comparison, Experiment, Task
from cli.experiment.places import Place, Places
from cli.experiment.plan import ComparisonPlan, Options, PlannedCase, SkillPlan
from cli.experiment.planner import Planner, trial_template
from cli.experiment.preflight import Preflight
from cli.experiment.rule import USUAL_TRIALS, Rule, rule_for
from cli.experiment.subject import Subject
from cli.experiment.suite_notes import notes_before_spending, suite_notes
from cli.experiment.targets import ChosenAgent
from cli.formats.case import Case
from cli.text import plural
from protocol.config import Config
from protocol.records import SuiteRun
from protocol.redaction import Redactor
from protocol.treatments import Delivery, Treatment
from protocol.trees import digest

MAX_SHOWN_PROMPT_BYTES = 4000
TRIGGER_TRIALS = 3


async def plan_skill_eval(
    client: Client, config: Config, options: Options, found: Preflight, suite_run_id: str
) -> Experiment:
    planner = Planner(client, config, found.judge, options.no_sandbox)
    concurrency, judge = options.concurrency or config.eval.concurrency, found.judge.model if found.judge else None
    agents, most_at_once = found.agents if found.subjects else [], concurrency or MOST_AT_ONCE
    places, comparisons = Places(planner), list[Comparison]()
    broken = (each.reason for each in found.unmeasured if each.is_broken)
    notes = [f"warning: the run cannot pass until this is mended: {reason}" for reason in broken]
    notes += [found.judge.note] if found.judge and found.judge.note else []
    for subject in found.subjects:
        for agent in agents:
            where = await places.of(subject, agent, planner.isolation(subject, agent))
            notes += (note for place in where.values() for note in agent.notes(judge, place.ready, most_at_once))
            comparisons.append(
                _comparison(planner, options, suite_run_id, len(comparisons), subject, agent, where, len(agents))
            )
    plan = SkillPlan(
        options=options,
        measurements=tuple(comparison.plan for comparison in comparisons if comparison.plan),
        unmeasured=tuple(found.unmeasured),
        judge=judge,
        max_cost_usd=options.max_cost_usd or config.eval.max_cost_usd,
    )
    return Experiment(
        suite_run=header(plan, suite_run_id),
        plan=plan,
        comparisons=comparisons,
        concurrency=concurrency,
        max_cost_usd=plan.max_cost_usd,
        judge=found.judge,
        secrets={f"{agent.name}_{name}": value for agent in agents for name, value in agent.agent.secrets.items()},
        reuses=not options.fresh,
        notes=[
            *dict.fromkeys(notes),
            *notes_before_spending([each.head for each in found.subjects]),
            *_outlook(comparisons),
        ],
    )


def header(plan: SkillPlan, suite_run_id: str) -> SuiteRun:
    skills = plan.options.labels or list(dict.fromkeys(planned.skill for planned in plan.measurements))
    title = ", ".join(skills[:3]) + (f" and {len(skills) - 3} more" if len(skills) > 3 else "")
    return SuiteRun(suite_run_id=suite_run_id, title=title or "nothing to measure", started_at=time.time())


def grading_identity(planner: Planner, cases: Sequence[Case]) -> dict[str, str]:
    graders = {f"the graders of {case.name}": planner.graders(case).digest for case in cases}
    return {"the judge": planner.judge.model if planner.judge else "", **graders}


def _comparison(
    planner: Planner,
    options: Options,
    suite_run_id: str,
    index: int,
    subject: Subject,
    agent: ChosenAgent,
    places: Mapping[str, Place],
    targets: int,
) -> Comparison:
    head, target, versions = subject.head, agent.agent.target, subject.versions()
    arms = [_arm(planner, name, version, subject.has(name)) for name, version in versions.items()]
    first = next(iter(places.values())).ready
    rule = _rule(planner.config, options, subject.cases)
    if contenders := subject.contenders():
        rule = replace(rule, comparisons=max(1, len(arms) - 1) * targets)
        # The winner is the one that was luckiest, so its trials may stand for no other question.
        arms = [Arm(arm.name, arm.treatment, (arm.version, [each.version for each in arms])) for arm in arms]
    identity = {
        "the skill": digest([version.digest for version in versions.values()]),
        "the set of other skills": digest([version.others_digest for version in versions.values()]),
        "the model": target.model or "",
        "the target's config": agent.config_hash,
        "the agent's own files": agent.own_version or "",  # A released agent may update itself at any time.
        "the sandbox": first.sandbox,
        "the set of cases": digest([case.name for case in subject.cases]),
        "the number of trials or a gate's limit": digest(rule),
        **grading_identity(planner, subject.cases),
    }
    tasks, cases, redactor = {}, [], Redactor(agent.agent.secrets)
    for case in subject.cases:
        inputs, graders = planner.inputs(case), planner.graders(case)
        delivery = options.delivery or case.delivery or head.repository.delivery
        served = _serving(planner.config, delivery)
        place = places[case.name]
        ready, is_task = place.ready, isinstance(head, TaskFolder)
        machine = (agent.config_hash, ready.agent_version or agent.own_version, ready.sandbox, place.tools)
        identity |= {f"the image of {case.name}": digest(place.tools)} if place.isolation.container else {}
        shared = planner.workspace(case, place.isolation, ready.sandbox, target.env, target.adapter, target)
        for arm in arms:
            skill = versions[arm.name].skill
            as_built = is_task and subject.has(arm.name) and delivery == "project"
            spec = replace(shared, isolation=place.with_own_skills()) if as_built else shared
            template = replace(
                trial_template(suite_run_id, case, agent, ready),
                measurement=index,
                repo=skill.repo,
                skill=skill.slug,
                skill_version=versions[arm.name].version,
                members=tuple(member.id for member in head.skills) if is_task else (),
                arm=arm.name,
                delivery=delivery,
                conditions=digest((case.name, inputs, arm.version, served, machine)),
                grading=graders.digest,
            )
            name, treatment = f"eval/{skill.id}/{case.name}/{arm.name}", replace(arm.treatment, delivery=delivery)
            request = planner.request(name, template, case, place.agent or agent, spec, treatment)
            tasks[case.name, arm.name] = Task(case, graders, template, request, spec)
        trials = _trials(planner.config, options, case)
        rounds = (trials or USUAL_TRIALS) if options.fixed else None
        cases.append(
            PlannedCase(
                name=case.name,
                version=case.version,
                prompt=redactor.text(case.prompt, MAX_SHOWN_PROMPT_BYTES),
                inputs=inputs,
                rounds=rounds if rounds or case.is_scored else min(TRIGGER_TRIALS, trials or rule.max_trials),
                scored=case.is_scored,
                should_trigger=case.should_trigger,
                left_out=case.left_out,
                checks=tuple(redactor.text(grader.asks(), MAX_SHOWN_PROMPT_BYTES) for grader in case.graders),
            )
        )
        identity |= {f"the case {case.name}": inputs, f"the delivery of {case.name}": served}
    as_run = [case.as_run(planner.config, no_sandbox=planner.no_sandbox) for case in subject.cases]
    plan = ComparisonPlan(
        gate=subject.gate,
        contenders=contenders,
        rivals=subject.rivals,
        repo=head.skill.repo,
        skill=head.skill.slug,
        skill_version=head.version,
        base_version=subject.base.version if subject.base else None,
        folder=str(head.folder),
        target=agent.name,
        adapter=target.adapter,
        model=target.model,
        expose=agent.expose,
        arms=tuple(versions),
        cases=tuple(cases),
        cases_left_out=len(dataclasses.replace(subject, chosen=frozenset()).cases) - len(cases),
        rule=rule,
        min_recall=options.min_recall or planner.config.eval.min_recall,
        min_precision=options.min_precision or planner.config.eval.min_precision,
        calibration=subject.calibration,
        judge=planner.judge.model if planner.judge else None,
        has_own_endpoint=bool(target.base_url),
        max_cost_usd=options.max_cost_usd or planner.config.eval.max_cost_usd,
        # A tripped regression gate tops up whatever the cost: stopping at `trials` would fail harmless edits.
        needs_cost=not (options.max_trials or options.fixed or subject.base),
        notes=(*subject.notes(), *suite_notes(head, as_run)),
        identity=identity,
    )
    return Comparison(index, tasks, plan, cost_known=first.cost_known, usual_cost_usd=first.usual_cost_usd)


def _arm(planner: Planner, name: str, version: SkillFolder, has_it: bool) -> Arm:
    treatment = Treatment(catalog=planner.client.offer(version.catalog))
    if has_it:
        return Arm(name, version.added_to(treatment, planner.offer), (version.others_digest, version.digest))
    withheld = tuple(skill.id for skill in version.skills)
    return Arm(name, replace(treatment, withheld=withheld, kept_from=version.texts), (version.others_digest, None))


def _serving(config: Config, delivery: Delivery) -> str:
    """With the settings that sway what an agent finds and reads."""
    embedder = config.model_api and config.model_api.embedding_model
    return digest((embedder, config.skills.summary_max_chars)) if delivery == "search" else delivery


def _trials(config: Config, options: Options, case: Case) -> int | None:
    return options.trials or case.trials or config.eval.trials


def _rule(config: Config, options: Options, cases: Sequence[Case]) -> Rule:
    unset = USUAL_TRIALS if options.fixed else 1
    trials = max(_trials(config, options, case) or unset for case in cases)
    scored = sum(case.is_scored for case in cases)
    return rule_for(config.eval, max(1, scored), trials, options.max_trials, fixed=options.fixed)


def _outlook(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for plan, cost_known in ((each.plan, each.cost_known) for each in comparisons if each.plan):
        low, high = map(plan.runs_until, plan.round_range(cost_known))
        runs = f"{low} to {high}" if low < high else str(low)
        line = f"{plan.title}: {plural(len(plan.cases), 'case')}, {runs} agent runs"
        if cost_known is False:
            line += f". The cost of {plan.model} is unknown, so only that number bounds it (set [budget.prices])"
        elif cost_known is None and plan.needs_cost:
            trials = plural(plan.rule.unpriced_trials, "trial")
            line += f". If it reports no cost, it stops at {trials} of each case and arm"
        yield from (line, *plan.notes)
