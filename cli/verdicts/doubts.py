"""The reasons not to trust what a gate has concluded, in the order in which they are raised.

Each is a function of the trials, and holds for a pass and a fail alike. Most offer another way to read the trials. If
the gate answers the same under that reading, the doubt is only a note.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cli.grading.judge_check import EXAMPLES, MOST_MISSES
from cli.text import one_line, plural
from cli.verdicts.exposure import control_exposed, measures_nothing
from cli.verdicts.gates import GATES
from cli.verdicts.gates.samples import Observation
from cli.verdicts.plan import ComparisonPlan
from protocol.adapters import ADAPTERS
from protocol.records import Grade, Trial
from protocol.reports import Effect, Verdict
from protocol.system.confinement import refusal_advice

Reading = Callable[[Trial], Observation | None]  # None leaves the trial out.

FULL_MARKS, NO_MARKS = Observation(1.0, True), Observation(0.0, False)
TRIALS_TO_EXPECT_AN_ANSWER = 3
# These are mended outside anything that Harness can see, so their trials must not answer the next run too.
OF_THE_SET_UP = ("no_answer", "overflow", "no_tool_called", "silent_timeouts", "crashes", "missing_program")


class Doubt(NamedTuple):
    kind: str
    message: str  # What is in doubt, and what would remove the doubt.
    reading: Reading | None = None  # The verdict must hold under this too. With None, nothing can save it.
    note: str | None = None  # To say if it does hold.
    verdict: Verdict = "inconclusive"  # If it does not.
    instead: Observation = FULL_MARKS  # For an arm of a case that the reading leaves no trial of.


class Standing(NamedTuple):
    plan: ComparisonPlan
    trials: Sequence[Trial]  # Those that the gate has seen.
    effect: Effect | None  # None while it has concluded nothing.

    @property
    def passes(self) -> bool:
        return self.effect in GATES[self.plan.gate].passing

    def would_overturn(self, trial: Trial) -> bool:
        """Whether a better score for this trial speaks against the conclusion."""
        return (trial.arm == self.plan.tested) != self.passes

    def by_arm(self, arms: Iterable[str]) -> str:
        counts = Counter(arms)
        return ", ".join(f"{counts[arm]} {arm}" for arm in self.plan.arms)


def as_scored(trial: Trial) -> Observation:
    grades = [grade for grade in trial.graders if grade.counted]
    return Observation(
        trial.score or 0.0,
        bool(trial.passed),
        capped=trial.outcome != "completed",
        tokens=trial.tokens,
        cost=trial.cost_usd,
        usual_spend=not trial.lost_cache,
        checks=tuple(1.0 if grade.unseen else grade.points / grade.weight for grade in grades),
        judged=tuple(map(is_judged, grades)),
        origin=trial.reused_from or trial.suite_run_id,
    )


def _rescored(trial: Trial, marks: tuple[float, bool] | None) -> Observation:
    return as_scored(trial)._replace(score=marks[0], passed=marks[1], checks=()) if marks else as_scored(trial)


def _without(trials: Iterable[Trial]) -> Reading:
    slots = {trial.slot for trial in trials}
    return lambda trial: None if trial.slot in slots else as_scored(trial)


def _turned_against(standing: Standing, is_in_doubt: Callable[[Trial, Grade], bool]) -> Reading:
    """Those checks go whichever way speaks against the conclusion."""

    def reading(trial: Trial) -> Observation:
        counted = [(grade, is_in_doubt(trial, grade)) for grade in trial.graders if grade.counted and not grade.unseen]
        if not any(doubted for _, doubted in counted):
            return as_scored(trial)
        points = sum(g.weight * standing.would_overturn(trial) if doubted else g.points for g, doubted in counted)
        score = points / sum(grade.weight for grade, _ in counted)
        return _rescored(trial, (score, score == 1))

    return reading


def _no_model_answered(standing: Standing) -> Doubt | None:
    for arm in standing.plan.arms:
        trials = [trial for trial in standing.trials if trial.arm == arm]
        enough = len(trials) >= (1 if standing.effect else TRIALS_TO_EXPECT_AN_ANSWER)
        if enough and all(trial.model_answered is False for trial in trials):
            message = f"no model answered in any trial of the arm `{arm}`. Check the endpoint: {trials[0].reason}"
            return Doubt("no_answer", message, verdict="partial")
    return None


def _not_shown(standing: Standing) -> Doubt | None:
    # A neighbour that is shown in neither arm has no prompts to lose, and must not hold up another's change.
    is_base_to_come = standing.plan.is_of_a_change and standing.effect is None
    why = None if standing.plan.rivals or is_base_to_come else measures_nothing(standing.plan, standing.trials)
    return Doubt("not_shown", why) if why else None


def _context_too_small(standing: Standing) -> Doubt | None:
    if standing.effect and all(trial.outcome == "overflow" for trial in standing.trials):
        return Doubt("overflow", "every trial outgrew the model's context. Give it a larger one")
    return None


def _no_tool_called(standing: Standing) -> Doubt | None:
    """A server drops the tools without an error if its model's chat template has no place for them."""
    plan, trials = standing.plan, standing.trials
    is_agent = plan.adapter in ADAPTERS and ADAPTERS[plan.adapter].program is not None
    if standing.effect not in ("neither", "undecided") or not (is_agent and plan.has_own_endpoint):
        return None
    if any(trial.tool_calls != 0 or trial.skill_loaded for trial in trials):
        return None
    message = (
        f"the model called no tool in any of {plural(len(trials), 'trial')}, so the skill was never loaded (load "
        "rate 0%). Check that its server passes tools on, which a chat template may not, or add a case that needs one"
    )
    return Doubt("no_tool_called", message)


def _refused_hosts(standing: Standing) -> Doubt | None:
    failed = [trial for trial in standing.trials if trial.refused_hosts and not trial.passed]
    if not failed:
        return None
    advice = refusal_advice({host for trial in failed for host in trial.refused_hosts})
    note = f"The verdict also holds without the {plural(len(failed), 'failed trial')} in which {advice}."
    return Doubt("refused_hosts", advice, _without(failed), note)


def _silent_timeouts(standing: Standing) -> Doubt | None:
    silent = [trial for trial in standing.trials if trial.went_silent]
    if not silent:
        return None
    message = (
        f"the verdict depends on trials that ran out of time in silence ({standing.by_arm(t.arm for t in silent)}). "
        "They were not relayed, so their model may have hung. Set `relay = true`, or raise `timeout_seconds`"
    )
    return Doubt("silent_timeouts", message, _without(silent))


def _control_exposed(standing: Standing) -> Doubt | None:
    how = control_exposed(standing.plan, standing.trials)
    if not how or standing.effect == "better":  # It can only hide a difference.
        return None
    exposed = (trial for trial in standing.trials if trial.control_exposed and trial.arm != standing.plan.tested)
    return Doubt("control_exposed", how, _without(exposed), instead=NO_MARKS)


def _tampering(standing: Standing) -> Doubt | None:
    files = sorted({name for trial in standing.trials for grade in trial.graders for name in grade.tampered})
    if not files:
        return None
    message = (
        f"the verdict depends on trials whose checks pass only with {', '.join(files[:5])} as the agent left it. If "
        "that is a fair part of the task, name the file in the case's `may_edit`"
    )
    return Doubt("checks_tampered", message, lambda trial: _rescored(trial, trial.as_left))


def _unseen_work(standing: Standing) -> Doubt | None:
    unseen = [(trial.arm, grade.cut) for trial in standing.trials for grade in trial.graders if grade.unseen]
    if not unseen:
        return None
    message = (
        f"the verdict depends on checks that the judge could not decide ({standing.by_arm(arm for arm, _ in unseen)}), "
        f"since this was cut from its input: {unseen[0][1]}. Check that with a `command` grader, or ask for less in "
        "one case"
    )
    return Doubt("unseen_work", message, lambda trial: _rescored(trial, trial.if_failed), verdict="partial")


def _crashes(standing: Standing) -> Doubt | None:
    def as_failure(trial: Trial) -> Observation:
        if trial.crashes:
            return as_scored(trial)._replace(score=0.0, passed=False, capped=True, checks=())
        return as_scored(trial)

    crashed = [trial.arm for trial in standing.trials for _ in range(trial.crashes)]
    if not crashed:
        return None
    message = (
        f"runs ended in errors with no known cause ({standing.by_arm(crashed)}). The verdict with them left out does "
        "not hold with them scored 0. Find their cause with `harness eval show`, and run it again"
    )
    return Doubt("crashes", message, as_failure, verdict="partial")


def _checks_not_applied(standing: Standing) -> Doubt | None:
    shares = {case.name: case.left_out for case in standing.plan.cases if case.counts and case.left_out}
    if not shares or standing.effect == "undecided":
        return None

    def against_it(trial: Trial) -> Observation:
        seen, share = as_scored(trial), shares.get(trial.case, 0.0)
        passes = standing.would_overturn(trial) and not seen.capped
        return seen._replace(
            score=seen.score * (1 - share) + share * passes, passed=seen.passed and (passes or not share)
        )

    message = (
        f"it {'passes' if standing.passes else 'fails'} on the checks that were made, and those that Harness cannot "
        "apply could undo that. Rewrite or remove them: `harness eval check` names each"
    )
    return Doubt("checks_not_applied", message, against_it)


def _missing_program(standing: Standing) -> Doubt | None:
    grades = [(trial.case, grade) for trial in standing.trials for grade in trial.graders if grade.counted]
    ran = {(case, grade.spec_hash) for case, grade in grades if not grade.lacks_program}
    never = [(case, grade) for case, grade in grades if (case, grade.spec_hash) not in ran]
    if not never or standing.effect != "neither":  # It can only hide a difference.
        return None
    case, grade = never[-1]
    said = one_line(grade.evidence.rpartition("\n")[2], 200)
    message = f"a check of {case} found its program missing in every trial ({said}). Install it, or add it to `expose`"
    reading = _turned_against(standing, lambda trial, grade: (trial.case, grade.spec_hash) not in ran)
    return Doubt("missing_program", message, reading, f"{message[0].upper()}{message[1:]}.")


def _poor_judge(standing: Standing) -> Doubt | None:
    misses = standing.plan.judge_misses or 0
    if misses <= MOST_MISSES or standing.effect != "neither":  # It can only hide a difference.
        return None

    poor = f"{standing.plan.judge} graded {misses} of {len(EXAMPLES)} plain examples wrongly"
    message = (
        f"the judge {poor}, so it may hide a difference. Try a better one: `harness eval regrade last --judge MODEL`"
    )
    reading = _turned_against(standing, lambda trial, grade: is_judged(grade))
    return Doubt("poor_judge", message, reading, f"The judge {poor}, but the verdict does not rest on it.")


def is_judged(grade: Grade) -> bool:
    return grade.votes is not None


DOUBTS: tuple[Callable[[Standing], Doubt | None], ...] = (
    _no_model_answered,
    _not_shown,
    _context_too_small,
    _no_tool_called,
    _refused_hosts,
    _silent_timeouts,
    _control_exposed,
    _tampering,
    _unseen_work,
    _crashes,
    _missing_program,
    _poor_judge,
    _checks_not_applied,
)
