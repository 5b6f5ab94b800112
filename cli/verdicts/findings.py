"""Why a result is what it is, and what to do next. Worked out from the trials alone, with no model call."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean

from cli.statistics import Difference, difference, moments, wilson
from cli.text import first_few, one_line, plural
from cli.verdicts.exposure import control_exposed, description_cut, never_shown
from cli.verdicts.gates.breaks import BROKEN_FALL
from cli.verdicts.plan import BASE, WITH, WITHOUT, ComparisonPlan, PlannedCase
from protocol.records import MAX_SUMMARY_BYTES, Trial
from protocol.reports.skills import CheckCount, CheckTally, Finding
from protocol.secrets.redaction import head_and_tail

MAX_FINDINGS = 3
FALSE_ALARM = 0.01  # For each kind, over all the cases or checks that it looks at.
NOTABLE_TOKENS = 0.2
MOST_LEADS = 5

# With one of these, more trials would only measure the same fault more exactly.
_CAUSES = ("not_shown", "control_exposed", "other_skill_loaded", "rarely_loaded", "asked_question")
_NO_FAULT = ("case_fixed", "token_cost", "description_cut")  # Alone, these leave a failure unexplained.
_NOTHING_COULD_LOAD = ("no_answer", "overflow", "no_tool_called")


@dataclass(frozen=True)
class Measured:
    plan: ComparisonPlan
    counted: Sequence[Trial]  # Those behind the verdict.
    errors: Sequence[Trial]
    meant_to_load: Sequence[Trial]  # Of the with-arm, those in which the skill should have been loaded.

    @property
    def tested(self) -> str:
        return self.plan.tested

    @property
    def control(self) -> str:
        return self.plan.control

    @cached_property
    def by_case(self) -> dict[str, defaultdict[str, list[Trial]]]:
        """The scored cases' trials, by arm."""
        cases = {case.name: defaultdict[str, list[Trial]](list) for case in self.plan.cases if case.counts}
        for trial in self.counted:
            if trial.case in cases:
                cases[trial.case][trial.arm].append(trial)
        return cases

    @cached_property
    def checks(self) -> list[CheckTally]:
        return [self._check(case, number) for case in self.plan.cases for number in range(len(case.checks))]

    def _check(self, case: PlannedCase, number: int) -> CheckTally:
        """A trial that was cut short was not graded, so it is in no check's count."""
        graded = (t for t in self.counted if t.case == case.name and len(t.graders) == len(case.checks))
        grades = [(trial.arm, trial.graders[number]) for trial in graded]
        seen = Counter(arm for arm, grade in grades if grade.passed is not None)
        passed = Counter(arm for arm, grade in grades if grade.passed)
        roles = self.plan.roles.items()
        arms = {key: CheckCount(passed=passed[arm], trials=seen[arm]) for key, arm in roles if arm in seen}
        failures = (grade.evidence for arm, grade in grades if arm == self.tested and grade.passed is False)
        return CheckTally(
            case=case.name,
            check=case.checks[number],
            counted=all(grade.counted for _, grade in grades),
            with_skill=arms.get(WITH, CheckCount(passed=0, trials=0)),
            without=arms.get(WITHOUT),
            base=arms.get(BASE),
            evidence=head_and_tail(next(failures, ""), MAX_SUMMARY_BYTES),
        )

    def gap(self, value: Callable[[Trial], float | None], cases: Iterable[str] | None = None) -> Difference | None:
        """The with-arm's mean minus the control's, each case counting equally."""
        strata = []
        for case in self.by_case if cases is None else cases:
            values = ([value(trial) for trial in self.by_case[case][arm]] for arm in (self.tested, self.control))
            tested, control = (moments(v for v in arm if v is not None) for arm in values)
            if tested.n and control.n:
                strata.append((tested, control))
        return difference(strata) if strata else None

    def in_arm(self, arm: str) -> str:
        if self.plan.contenders:
            return f"with {arm}"
        return "with it" if arm == self.tested else "without it" if arm == WITHOUT else "at the base"

    def went_unread(self, case: str) -> bool:
        """The skill was loaded in none of the case's trials, so its failures say nothing of the text or the checks."""
        loads = [trial.skill_loaded for trial in self.meant_to_load if trial.case == case]
        return bool(loads) and not any(loads)

    def token_change(self) -> float | None:
        return self.growth(lambda trial: trial.tokens)

    def growth(self, value: Callable[[Trial], float | None]) -> float | None:
        """As a share of the control's mean."""
        spent = ([value(trial) for trial in arms[self.control]] for arms in self.by_case.values())
        means = [fmean(known) for case in spent if (known := [each for each in case if each is not None])]
        gap = self.gap(value)
        return gap.mean / fmean(means) if gap and any(means) else None


def findings_of(measured: Measured, doubt: str | None = None, verdict: str = "pass") -> tuple[Finding, ...]:
    """The few that matter most. Where a doubt explains why nothing was loaded, the description is not to blame."""
    finders = [find for find in _FINDERS if not (find is _rarely_loaded and doubt in _NOTHING_COULD_LOAD)]
    found = list(filter(None, (find(measured) for find in finders)))
    needs_advice = verdict in ("fail", "inconclusive") and not doubt and not measured.plan.contenders
    if needs_advice and all(finding.kind in _NO_FAULT for finding in found):
        found[:0] = filter(None, [_leads(measured) or _too_easy(measured)])
    return tuple(found[:MAX_FINDINGS])


def has_cause(findings: Iterable[Finding]) -> bool:
    return any(finding.kind in _CAUSES for finding in findings)


def _not_shown(measured: Measured) -> Finding | None:
    why = never_shown(measured.plan, measured.counted)
    return Finding(kind="not_shown", message=f"T{why[1:]}.") if why else None


def _description_cut(measured: Measured) -> Finding | None:
    message = description_cut(measured.plan, measured.counted)
    return Finding(kind="description_cut", message=message) if message else None


def _control_exposed(measured: Measured) -> Finding | None:
    how = control_exposed(measured.plan, measured.counted)
    return Finding(kind="control_exposed", message=f"T{how[1:]}.") if how else None


def _checks_tampered(measured: Measured) -> Finding | None:
    tampered = [trial for trial in measured.counted if trial.as_left]
    if not tampered:
        return None
    cases = list(dict.fromkeys(trial.case for trial in tampered))
    files = sorted({name for trial in tampered for grade in trial.graders for name in grade.tampered})
    message = (
        f"In {plural(len(tampered), 'trial')} of {first_few(cases)}, the checks pass only with {first_few(files)} as "
        "the agent left it, so those trials do not pass. If that change is fair, name the file in the case's "
        "`may_edit`."
    )
    return Finding(kind="checks_tampered", message=message, case=cases[0])


def _other_skill_loaded(measured: Measured) -> Finding | None:
    trials = measured.meant_to_load
    instead = Counter(name for trial in trials if not trial.skill_loaded for name in trial.skills_loaded)
    for name, count in instead.most_common(1):
        if count > 1 and count >= len(trials) / 3:
            message = (
                f"The agent loaded {name} and not this skill in {count} of {plural(len(trials), 'trial')}. "
                "Make the two descriptions say how they differ"
            )
            message += "." if measured.plan.rivals else ", or measure this one with --alone."  # That hides a collision.
            return Finding(kind="other_skill_loaded", message=message)
    return None


def _rarely_loaded(measured: Measured) -> Finding | None:
    trials = measured.meant_to_load
    loaded = [trial for trial in trials if trial.skill_loaded]
    interval = wilson(len(loaded), len(trials))
    if not interval or len(loaded) > len(trials) / 2 or interval[1] > 0.7:
        return None
    if _not_shown(measured) or _other_skill_loaded(measured):  # That is the cause, and this description may be sound.
        return None
    gains = [
        (trial.score or 0) - fmean(other.score or 0 for other in control)
        for trial in loaded
        if trial.case in measured.by_case
        and (control := measured.by_case[trial.case][measured.plan.roles.get(WITHOUT, WITHOUT)])
    ]
    lift = f" Those trials scored {fmean(gains):+.2f} over the control, which need not be its doing." if gains else ""
    message = (
        f"The skill was loaded in {len(loaded)} of {plural(len(trials), 'trial')}.{lift} "
        "Make its description say when to use it, in the words that your prompts use."
    )
    return Finding(kind="rarely_loaded", message=message)


def _case_worse(measured: Measured) -> Finding | None:
    if not (cases := _moved_outright(measured, -1)):
        return None
    more = f" The same goes for {first_few(cases[1:])}." if cases[1:] else ""
    failed = next(trial for trial in measured.by_case[cases[0]][measured.tested] if (trial.score or 0) < 1)
    message = f"{cases[0]} got worse: {_scores(measured, cases[0])}.{more} See why: harness runs {failed.run_id[:8]}"
    return Finding(kind="case_worse", message=message, case=cases[0])


def _case_fixed(measured: Measured) -> Finding | None:
    def is_fixed(case: str) -> bool:
        tested, control = (measured.by_case[case][arm] for arm in (measured.tested, measured.control))
        return all(trial.passed for trial in tested) and not any(trial.passed for trial in control)

    if not (cases := list(filter(is_fixed, _moved_outright(measured, +1)))):
        return None
    more = f" The same goes for {first_few(cases[1:])}." if cases[1:] else ""
    message = f"{cases[0]} is fixed outright: {_scores(measured, cases[0])}.{more} Keep it, to guard later edits."
    return Finding(kind="case_fixed", message=message, case=cases[0])


def _errors_differ(measured: Measured) -> Finding | None:
    runs = [trial for trial in (*measured.counted, *measured.errors) if trial.case in measured.by_case]
    arms = {arm: [trial for trial in runs if trial.arm == arm] for arm in (measured.tested, measured.control)}
    tested, control = (moments(trial.outcome != "completed" for trial in trials) for trials in arms.values())
    if not (tested.n and control.n) or abs(difference([(tested, control)]).z) < _z_for(2):
        return None
    ended = {arm: [trial for trial in trials if trial.outcome != "completed"] for arm, trials in arms.items()}
    counts = " and ".join(f"{len(ended[arm])} of {len(arms[arm])} {measured.in_arm(arm)}" for arm in arms)
    example = ended[measured.tested if tested.mean > control.mean else measured.control][0]
    message = (
        f"Runs that did not finish: {counts}. One says: {one_line(example.reason or example.outcome, 200)}. "
        f"That gap may be all that the verdict measures. See: harness runs {example.run_id[:8]}"
    )
    return Finding(kind="errors_differ", message=message)


def _asked_question(measured: Measured) -> Finding | None:
    for case, arms in measured.by_case.items():
        for arm, trials in arms.items():
            asked = [trial for trial in trials if trial.asked and not trial.passed]
            if len(asked) > 1 and len(asked) >= len(trials) / 2:
                message = (
                    f"In {len(asked)} of {plural(len(trials), 'trial')} of {case} {measured.in_arm(arm)}, the agent "
                    "stopped to ask a question. Give the case a `user` to answer it, or answer it in the prompt. "
                    f"See it: harness runs {asked[0].run_id[:8]}"
                )
                return Finding(kind="asked_question", message=message, case=case)
    return None


def _check_never_passes(measured: Measured) -> Finding | None:
    checks = [check for check in measured.checks if check.counted and check.case in measured.by_case]
    passed, trials = Counter[str](), Counter[str]()
    for check in checks:
        for arm, count in check.arms().items():
            passed[arm] += count.passed
            trials[arm] += count.trials

    def chance(check: CheckTally) -> float:
        """The chance of no pass at all, if the check passed as often as the others do, or 40% of the time if more."""
        rates = {arm: (passed[arm] + 1) / (trials[arm] - count.trials + 2) for arm, count in check.arms().items()}
        return math.prod((1 - max(0.4, rates[arm])) ** count.trials for arm, count in check.arms().items())

    never = [check for check in checks if not any(count.passed for count in check.arms().values())]
    never = [check for check in never if not measured.went_unread(check.case)]
    if not (never := [check for check in never if chance(check) * len(checks) < FALSE_ALARM]):
        return None
    first, more = never[0], f" Nor did {plural(len(never) - 1, 'other check')}." if never[1:] else ""
    message = (
        f'The check "{one_line(first.check, 200)}" of {first.case} never passed, in '
        f"{plural(sum(count.trials for count in first.arms().values()), 'trial')} of both arms.{more} "
        "Either the skill is wrong or silent about it, or the check cannot pass."
    )
    if read := [trial for trial in measured.by_case[first.case][measured.tested] if trial.graders]:
        message += f" See which: harness runs {max(read, key=lambda trial: bool(trial.skill_loaded)).run_id[:8]}"
    return Finding(kind="check_never_passes", message=message, case=first.case)


def _token_cost(measured: Measured) -> Finding | None:
    lift = measured.gap(lambda t: t.score)
    tokens = measured.gap(lambda trial: trial.tokens)
    change = measured.token_change()
    if not (lift and tokens and change) or change < NOTABLE_TOKENS or tokens.z < _z_for(1):
        return None
    subject = f"The lift of {lift.mean:+.2f}" if lift.z > _z_for(1) else "It"
    message = f"{subject} costs {change:.0%} more tokens, {tokens.mean:,.0f} a trial. "
    # Each turn sends the whole conversation again, so the one that loads a skill can outweigh all of its text.
    turns = measured.gap(lambda trial: trial.turns)
    if turns and (measured.growth(lambda trial: trial.turns) or 0) > change / 2:
        message += f"Most of that comes from more turns ({turns.mean:+.1f} a trial), and not from the skill's length."
    else:
        message += "To see which parts can go: harness eval compare SKILL --sections"
    return Finding(kind="token_cost", message=message)


def _leads(measured: Measured) -> Finding | None:
    """Where nothing is certain, what failed most."""
    failed = [trial for trial in measured.counted if trial.arm == measured.tested and not trial.passed]
    checks = [check for check in measured.checks if check.with_skill.passed < check.with_skill.trials]
    checks.sort(key=lambda check: (not check.counted, (check.with_skill.passed + 1) / (check.with_skill.trials + 2)))
    if not (failed or checks):
        return None
    case = checks[0].case if checks else failed[0].case
    listed = "; ".join(
        f'"{one_line(c.check)}" of {c.case} passed {c.with_skill.passed} of {c.with_skill.trials}'
        for c in checks[:MOST_LEADS]
    )
    message = f"The checks that failed most are leads: {listed}." if checks else f"Trials of {case} did not finish."
    message += "".join([f" See why: harness runs {trial.run_id[:8]}." for trial in failed if trial.case == case][:1])
    message += f" Then edit the skill, and run: harness eval try SKILL --case {shlex.quote(case)}"
    return Finding(kind="leads", message=message, case=case)


def _too_easy(measured: Measured) -> Finding | None:
    """The tested arm passed every trial."""
    control = [trial for arms in measured.by_case.values() for trial in arms[measured.control]]
    passed = sum(bool(trial.passed) for trial in control)
    if measured.plan.is_of_a_change or not control:
        message = "No check failed, and there is too little to decide on. Add cases that check the work."
    elif passed == len(control):
        message = "Both arms always pass. Write harder cases, or retire the skill if the agent no longer needs it."
    else:
        message = f"The agent passes {passed} of {len(control)} trials without the skill. Write harder cases."
    return Finding(kind="too_easy", message=message) if measured.counted else None


_FINDERS: tuple[Callable[[Measured], Finding | None], ...] = (  # What matters most comes first.
    _not_shown,
    _control_exposed,
    _checks_tampered,
    _other_skill_loaded,
    _rarely_loaded,
    _description_cut,
    _case_worse,
    _errors_differ,
    _asked_question,
    _check_never_passes,
    _case_fixed,
    _token_cost,
)


def _moved_outright(measured: Measured, direction: int) -> list[str]:
    """The cases, with the one that moved most first."""
    gaps = {case: gap for case in measured.by_case if (gap := measured.gap(lambda trial: trial.score, [case]))}
    least_z = _z_for(len(gaps) or 1)
    moved = (case for case, gap in gaps.items() if direction * gap.mean >= BROKEN_FALL and direction * gap.z >= least_z)
    return sorted(moved, key=lambda case: -direction * gaps[case].mean)


def _z_for(looks: int) -> float:
    return -NormalDist().inv_cdf(FALSE_ALARM / looks)


def _scores(measured: Measured, case: str) -> str:
    def score(trials: Sequence[Trial]) -> str:
        if all(trial.score in (0, 1) for trial in trials):
            return f"{sum(trial.score == 1 for trial in trials)} of {len(trials)} passed"
        return f"a mean score of {fmean(trial.score or 0 for trial in trials):.2f}"

    arms = measured.by_case[case]
    return ", and ".join(f"{score(arms[arm])} {measured.in_arm(arm)}" for arm in (measured.tested, measured.control))
