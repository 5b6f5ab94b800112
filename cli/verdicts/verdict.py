"""Where a verdict is decided: the gate's conclusion, then the doubts, and then the bars for triggering."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from cli.text import money
from cli.verdicts.doubts import DOUBTS, Doubt, Standing, as_scored
from cli.verdicts.gates import GATES
from cli.verdicts.gates.samples import Conclusion, Round, Sample
from cli.verdicts.plan import ComparisonPlan
from cli.verdicts.triggers import held_to_bars
from protocol.records import Trial
from protocol.reports import Effect, Verdict
from protocol.reports.skills import Fall

Samples = Mapping[tuple[str, str], Sample]  # By case and arm.

LARGE_DOUBT = 0.25  # One that moves the delta so far, and across a bar, is not worth paying to outweigh.


class Decision(NamedTuple):
    verdict: Verdict
    reason: str
    advice: str = ""  # What would decide it.
    effect: Effect = "undecided"
    doubt: str | None = None  # The kind of the one that overturned the gate's conclusion.
    notes: tuple[str, ...] = ()  # On those that did not.
    fall: Fall | None = None


def early_decision(plan: ComparisonPlan, trials: Sequence[Trial]) -> Decision | None:
    """Before the gate has concluded: there may be a doubt that no further trial could remove."""
    doubts = (doubt for raise_doubt in DOUBTS if (doubt := raise_doubt(Standing(plan, trials, None))))
    return next((Decision(d.verdict, d.message, doubt=d.kind) for d in doubts if d.reading is None), None)


def decide(
    plan: ComparisonPlan,
    trials: Sequence[Trial],
    conclusion: Conclusion,
    look: Callable[[Samples], Conclusion | Round],
    *,
    may_go_on: bool,
) -> Decision | Round:
    """`look` asks the gate again. A round is given where more trials could outweigh a doubt."""
    gate, standing = GATES[plan.gate], Standing(plan, trials, conclusion.effect)
    wanted, notes = set[tuple[int, int]](), list[str]()
    for doubt in filter(None, (raise_doubt(standing) for raise_doubt in DOUBTS)):
        if samples := _as_read(standing, doubt):
            other = look(samples)
            if isinstance(other, Conclusion):
                if gate.agree(other.effect, conclusion.effect):
                    notes += filter(None, [doubt.note])
                    continue
            elif conclusion.effect == "undecided":
                continue
            elif may_go_on and _is_small(standing, samples):
                wanted.update(other)
                continue
        return Decision(doubt.verdict, f"{doubt.message}. In these trials {conclusion.reason}", doubt=doubt.kind)
    if wanted:
        return sorted(wanted)
    verdict, reason = held_to_bars(gate.verdict(conclusion.effect), conclusion.reason, plan, trials)
    advice = conclusion.advice + _price(conclusion, trials)
    return Decision(verdict, reason, advice, conclusion.effect, notes=tuple(notes), fall=conclusion.fall)


def _as_read(standing: Standing, doubt: Doubt) -> Samples | None:
    if doubt.reading is None:
        return None
    samples, left_out = defaultdict[tuple[str, str], Sample](Sample), defaultdict(list)
    for trial in standing.trials:
        if (seen := doubt.reading(trial)) is None:
            left_out[trial.case, trial.arm].append(trial)
        else:
            samples[trial.case, trial.arm].add(seen)
    emptied = {key: trials for key, trials in left_out.items() if key not in samples}
    for (case, arm), trials in emptied.items():
        # With both arms of a case gone, it is read against the conclusion.
        is_alone = sum((case, each) in emptied for each in standing.plan.arms) == 1
        stands_in = is_alone or standing.would_overturn(trials[0])
        samples[case, arm] = Sample.of(doubt.instead if stands_in else as_scored(trial) for trial in trials)
    return samples


def _is_small(standing: Standing, samples: Samples) -> bool:
    plan, scores = standing.plan, defaultdict(list)
    for trial in standing.trials:
        scores[trial.case, trial.arm].append(trial.score or 0.0)
    cases = [case for case, arm in scores if arm == plan.control and (case, plan.tested) in scores]
    if not cases:
        return True
    scored = fmean(fmean(scores[case, plan.tested]) - fmean(scores[case, plan.control]) for case in cases)
    read = fmean(samples[case, plan.tested].scores.mean - samples[case, plan.control].scores.mean for case in cases)
    crosses_a_bar = any((scored > bar) != (read > bar) for bar in (plan.rule.min_delta, -plan.rule.min_delta))
    return abs(scored - read) < LARGE_DOUBT or not crosses_a_bar


def _price(conclusion: Conclusion, trials: Sequence[Trial]) -> str:
    costs = defaultdict(list)
    for trial in trials if conclusion.more_rounds else ():
        costs[trial.case, trial.arm].append((trial.cost_usd or trial.known_cost_usd) + trial.known_judge_cost_usd)
    usd = conclusion.more_rounds * sum(map(fmean, costs.values()))
    return f", for about {money(usd)}" if usd else ""
