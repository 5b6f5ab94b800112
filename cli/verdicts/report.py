"""Works a report out from a plan and its trials. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import mode

from cli.statistics import Z95, Difference, clipped, difference, mean_interval, moments, wilson
from cli.text import one_line, plural
from cli.verdicts.collision import collision_reason
from cli.verdicts.comparisons import with_comparisons
from cli.verdicts.exposure import never_shown, record_notes
from cli.verdicts.findings import Measured, findings_of, has_cause
from cli.verdicts.footprint import footprint_findings, footprints
from cli.verdicts.plan import BASE, WITH, WITHOUT, ComparisonPlan, PlannedCase, SkillPlan
from cli.verdicts.several_arms import pairs_with_trials
from cli.verdicts.tally import GateTally
from cli.verdicts.triggers import triggering
from cli.verdicts.verdict import Decision
from protocol.records import SuiteRun, Trial, known_spend
from protocol.reports import WORST_FIRST
from protocol.reports.skills import ArmReport, CaseReport, Result, SkillReport, Spread
from protocol.secrets.redaction import head_and_tail

_Groups = Mapping[tuple[str, str], Sequence[Trial]]  # By case and arm.


def build_report(
    suite_run: SuiteRun,
    plan: SkillPlan,
    trials: Sequence[Trial],
    cut_short: Mapping[int, str],
    unfinished: str | None = None,
) -> SkillReport:
    """`cut_short` gives the cause for each comparison that is partial, and `unfinished` one for any undecided."""
    pairs, results = list(pairs_with_trials(plan, trials)), []
    namesakes = Counter((planned.skill, planned.target) for planned in plan.measurements)
    for index, planned, own in pairs:
        if planned.contenders:  # A candidate that is decided keeps its verdict, whatever cut the others short.
            results.append(_result(planned, own, None, next(iter(cut_short.values()), unfinished)))
            continue
        results.append(_result(planned, own, cut_short.get(index), unfinished))
        if namesakes[planned.skill, planned.target] > 1:
            results[-1].notes.insert(0, f"Several skills have this name. This is the one in {planned.folder}.")
    worst = min(results, key=lambda result: WORST_FIRST.index(result.verdict), default=None)
    if worst is None:
        reason = "no skill needed measuring"
    elif len(results) == 1:
        reason = worst.reason
    else:
        counts = Counter(result.verdict for result in results)
        reason = ", ".join(f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict])
        # No changed skill's own result would explain this failure.
        collisions = (result for result, (_, planned, _) in zip(results, pairs, strict=True) if planned.rivals)
        reason += next((f". {result.reason}" for result in collisions if result.verdict == "fail"), "")
    verdict = worst.verdict if worst else "pass"
    if verdict == "pass" and (broken := [each.skill for each in plan.unmeasured if each.is_broken]):
        verdict, reason = "inconclusive", f"{', '.join(broken)} could not be loaded, and was not measured; {reason}"
    # A run that failed before its first turn cost nothing, though it has no figure. One that was lost has no counts.
    paid = [
        trial
        for trial in trials
        if not trial.reused_from
        and (trial.outcome != "error" or trial.ungraded or trial.turns or trial.tool_calls is None)
    ]
    unknown = any(trial.cost_usd is None for trial in paid) or any(trial.judge_cost_usd is None for trial in trials)
    report = SkillReport(
        suite_run_id=suite_run.suite_run_id,
        started_at=suite_run.started_at,
        verdict=verdict,
        reason=reason,
        cost_usd=None if unknown else known_spend(trials),
        known_cost_usd=known_spend(trials),
        max_cost_usd=plan.max_cost_usd,
        judge=plan.judge,
        regraded_from=plan.regraded_from,
        results=results,
        not_measured=plan.unmeasured,
    )
    return with_comparisons(report, plan, trials) if plan.options.labels else report


def _result(planned: ComparisonPlan, trials: Sequence[Trial], cut_short: str | None, unfinished: str | None) -> Result:
    tally = GateTally(planned, trials)
    if tally.decision is None and not cut_short:
        lacking = (f"trial {t.trial} of {t.case} was {t.reason}" for t in tally.latest.values() if t.ungraded)
        cut_short = next(lacking, unfinished)
    counted = tally.counted()
    errors = [trial for trial in trials if trial.score is None]
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in (*counted, *errors):
        groups[trial.case, trial.arm].append(trial)
    cases = [_case(case, planned, groups) for case in planned.cases]
    names = tally.drawn
    lift, change = (_difference(planned, names, groups, key) for key in (WITHOUT, BASE))
    unwanted = {case.name for case in planned.cases if case.should_trigger is False}
    with_arm = [t for t in counted if t.arm == planned.tested and t.case not in unwanted and not planned.tests_absence]
    loads = sum(bool(trial.skill_loaded) for trial in with_arm)

    undecided = Decision(
        "inconclusive", f"its {plural(tally.rounds, 'round')} of trials do not decide it; `harness eval run` adds more"
    )
    decision = Decision("partial", cut_short) if cut_short else tally.decision or undecided
    verdict, reason, advice = decision[:3]
    measured = Measured(planned, counted, errors, [trial for trial in with_arm if trial.skill_loaded is not None])
    findings = findings_of(measured, decision.doubt, verdict)
    reason += f"; {advice}" if advice and not has_cause(findings) else ""
    notes = [*planned.notes, *decision.notes, *_notes(cases, measured), *record_notes([*counted, *errors])]
    loaded = Counter(name for trial in counted if trial.arm == WITHOUT for name in trial.skills_loaded)
    if loaded and not planned.contenders and verdict in ("fail", "inconclusive"):
        siblings = ", ".join(f"{name} ({plural(count, 'trial')})" for name, count in loaded.most_common(3))
        reason += f". The without-arm loaded {siblings}, which may do the same job"
    if why := never_shown(planned, counted):
        reason = reason if why in reason else f"{why}. In these trials {reason}"
    elif with_arm and not loads and not planned.rivals and not decision.doubt:
        never = f"the skill was never loaded (load rate 0%, 0 of {plural(len(with_arm), 'trial')})"
        if verdict in ("fail", "inconclusive"):
            reason = f"{never}; check that its description says when to use it. In these trials {reason}"
        elif verdict == "pass":  # Its description alone can help, and not every load shows in a trace.
            reason = f"{reason}. But as far as the traces show, {never}"
    if planned.rivals:
        reason = collision_reason(planned, counted, verdict, reason)
    if tally.unpriced and verdict == "inconclusive":
        notes.append("The cost is unknown, so it stopped early. Set [budget.prices], or pass --max-trials.")
    deltas, z = [case.delta for case in cases if case.delta is not None], planned.rule.stricter(Z95)
    if broken := [case.name for case in planned.cases if case.broken]:
        reason += f". Broken, and so without a score: {one_line(', '.join(broken), 200)}"
    if planned.cases_left_out:
        chosen, total = ", ".join(case.name for case in planned.cases), len(planned.cases) + planned.cases_left_out
        reason += f". This covers only {len(planned.cases)} of its {total} cases: {one_line(chosen, 200)}"
    footprint, served = footprints(planned, trials), [t.served_model for t in with_arm if t.served_model]
    return Result(
        repo=planned.repo,
        skill=planned.skill,
        skill_version=planned.skill_version,
        target=planned.target,
        adapter=planned.adapter,
        model=planned.model,
        served_model=mode(served) if served else None,
        gate=planned.gate,
        tested=planned.tested,
        control=planned.control,
        verdict=verdict,
        effect=decision.effect,
        doubt=decision.doubt,
        reason=reason,
        delta=_tidy(lift.mean) if lift else None,
        delta_se=lift.se if lift else None,
        delta_ci=lift.interval(z) if lift else None,
        clustered_ci=clipped(mean_interval(deltas, lift.shown_se(z) * z / Z95)) if lift else None,
        min_delta=planned.rule.min_delta,
        cases_left_out=planned.cases_left_out,
        sampled=len(names) if len(names) < sum(case.counts for case in planned.cases) and tally.decision else None,
        base_version=planned.base_version,
        change=_tidy(change.mean) if change else None,
        fall=decision.fall,
        agent_version=next((t.agent_version for t in reversed(counted) if t.arm == planned.tested), None),
        load_rate=loads / len(with_arm) if with_arm else None,
        trigger=triggering(planned, counted),
        judge_calibration=planned.calibration,
        rounds=tally.rounds,
        runs=sum(not trial.reused_from for trial in trials),
        reused=sum(bool(trial.reused_from) for trial in counted),
        errors=len(errors),
        token_change=measured.token_change(),
        findings=(*findings, *footprint_findings(planned, footprint)),
        footprint=footprint,
        checks=tuple(measured.checks),
        notes=notes,
        cases=cases,
    )


def _difference(planned: ComparisonPlan, cases: Sequence[str], groups: _Groups, key: str) -> Difference | None:
    def scores(case: str, arm: str) -> list[float]:
        return [trial.score for trial in groups.get((case, arm), ()) if trial.score is not None]

    other = planned.roles.get(key)
    strata = [(moments(scores(case, planned.tested)), moments(scores(case, other))) for case in cases] if other else []
    return difference(strata) if strata and all(first.n and second.n for first, second in strata) else None


def _case(case: PlannedCase, planned: ComparisonPlan, groups: _Groups) -> CaseReport:
    roles = planned.roles if case.scored else {WITH: planned.tested}
    arms = {key: _arm(groups.get((case.name, arm), ())) for key, arm in roles.items()}
    lift = None if case.broken else _difference(planned, [case.name], groups, WITHOUT)
    rates = {arm.pass_rate if arm.trials > 1 and case.scored else None for arm in arms.values()}
    alike = len({arm.score_mean for arm in arms.values()}) == 1
    flag = "always passes" if rates == {1.0} else "always fails" if rates == {0.0} else None
    return CaseReport(
        case=case.name,
        case_version=case.version,
        delta=_tidy(lift.mean) if lift else None,
        delta_se=lift.se if lift else None,
        with_skill=arms[WITH],
        without=arms.get(WITHOUT),
        base=arms.get(BASE),
        flag="broken" if case.broken else flag if alike else None,
        prompt="" if case.should_trigger is None else one_line(case.prompt, 300),
    )


def _arm(trials: Sequence[Trial]) -> ArmReport:
    scored = [trial for trial in trials if trial.score is not None]
    passed, score = sum(bool(trial.passed) for trial in scored), _spread(trial.score for trial in scored)
    return ArmReport(
        trials=len(scored),
        loaded=sum(bool(trial.skill_loaded) for trial in scored),
        passed=passed,
        pass_rate=passed / len(scored) if scored else None,
        pass_rate_ci=wilson(passed, len(scored)),
        score_mean=score.mean,
        score_sd=score.sd,
        turns=_spread(trial.turns for trial in scored),
        tokens=_spread(trial.tokens for trial in scored),
        cost_usd=_spread(trial.cost_usd for trial in scored),
        wall_seconds=_spread(trial.wall_seconds for trial in scored),
        outcomes=dict(Counter(str(trial.outcome) for trial in trials)),
        judge_inputs_cut=sum(any(grade.cut for grade in trial.graders) for trial in scored),
        malformed_votes=sum(grade.malformed_votes for trial in scored for grade in trial.graders),
    )


def _notes(cases: Sequence[CaseReport], measured: Measured) -> list[str]:
    counted, errors = measured.counted, measured.errors

    def by_arm(counts: Counter[str]) -> str:
        return ", ".join(
            f"{counts[arm]} {arm}" for arm in dict.fromkeys(sorted(trial.arm for trial in (*counted, *errors)))
        )

    if not measured.plan.is_of_a_change:
        easy = (case.case for case in cases if case.flag == "always passes")
        hard = (case.case for case in cases if case.flag == "always fails" and not measured.went_unread(case.case))
        notes = [f"{case} always passes in both arms, so it cannot show a lift." for case in easy]
        notes += [f"{case} always fails in both arms: the skill does not help it, or it cannot pass." for case in hard]
    else:
        blind = (case for case in cases if case.flag == "always fails")
        notes = [f"{case.case} always fails, at the base too, so it cannot show a fall." for case in blind]
    for case in measured.plan.cases:
        if case.broken:
            notes.append(f"{case.name} is broken, and has no score. Its own solution failed twice: {case.broken}")
        elif output := _last_output([trial for trial in counted if trial.case == case.name and case.scored]):
            notes.append(f"Every trial of {case.name} scored 0. Its checks last said: {output}")
    for outcome, words in (
        ("timeout", "ran out of time"),
        ("turn_cap", "hit the turn cap"),
        ("budget", "hit their budget"),
        ("overflow", "outgrew the model's context"),
        ("refusal", "the model refused"),
    ):
        if capped := Counter(trial.arm for trial in counted if trial.outcome == outcome):
            notes.append(f"Trials that {words}, and score 0: {by_arm(capped)}.")
        if outcome == "budget":  # It may be money, tokens, memory, processes or disk.
            limits = Counter(trial.reason for trial in counted if trial.outcome == outcome and trial.reason)
            notes += [f"{plural(number, 'trial')} {one_line(what, 200)}." for what, number in limits.items()]
    if errors:
        notes.append(f"Runs in error, which have no score: {by_arm(Counter(trial.arm for trial in errors))}.")
    if cut := Counter(trial.arm for trial in counted if any(grade.cut for grade in trial.graders)):
        notes.append(f"Trials whose input to the judge was cut: {by_arm(cut)}.")
    if malformed := Counter(t.arm for t in counted for grade in t.graders for _ in range(grade.malformed_votes)):
        notes.append(f"Malformed judge votes, counted as FAIL: {by_arm(malformed)}.")
    with_skill = (grade for trial in counted if trial.arm == measured.tested for grade in trial.graders)
    if uncounted := [grade for grade in with_skill if not grade.counted and grade.type != "skill_loaded"]:
        passed = sum(bool(grade.passed) for grade in uncounted)
        notes.append(f"Checks that are not scored: {passed} of {len(uncounted)} passed with the skill.")
    targets = len({trial.target for trial in counted})
    if len(models := {trial.served_model for trial in counted if trial.served_model}) > targets:
        notes.append(f"More than one model served these trials: {', '.join(sorted(models))}.")
    if len(versions := {trial.agent_version for trial in counted if trial.agent_version}) > targets:
        notes.append(f"More than one version of the agent ran these trials: {', '.join(sorted(versions))}.")
    if any(trial.sandbox == "none" for trial in counted):
        notes.append("These trials had no sandbox, so the agent could have read the cases or the skill.")
    return notes


def _last_output(trials: Sequence[Trial]) -> str | None:
    if any(trial.score for trial in trials):
        return None
    grades = next((trial.graders for trial in reversed(trials) if trial.graders), ())
    said = "; ".join(dict.fromkeys(grade.evidence for grade in grades if grade.counted and grade.evidence))
    return one_line(head_and_tail(said, 400), 400) or None


def _spread(values: Iterable[float | None]) -> Spread:
    sample = moments(value for value in values if value is not None)
    return Spread(mean=_tidy(sample.mean), sd=sample.sd) if sample.n else Spread()


def _tidy(value: float) -> float:
    return round(value, 12) + 0.0  # Without the rounding noise, and never a negative zero.
