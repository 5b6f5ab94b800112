"""A plain suite's gate on a target whose cases pass by chance, through the real tally and verdict."""

from msgspec.structs import replace

from cli.verdicts.plain.report import build_suite_report
from cli.verdicts.plain.rerun_tally import RerunTally
from protocol.records import Grade, Trial
from protocol.reports.suites import BaselineUsed, CaseResult, Check, SuiteReport

QUALITY = Check(type="exact_match", criterion="answer", gate=False, weight=1)

# Three targets that are each right 95% of the time: each case's chance of a pass.
TARGETS = {
    "every case at 95%": lambda rng, n: [0.95] * n,
    "a tenth of the cases at 50%": lambda rng, n: [0.5 if i % 10 == 9 else 1.0 for i in range(n)],
    "most cases sure, a few poor": lambda rng, n: [rng.betavariate(0.95, 0.05) for _ in range(n)],
}


def outline(baseline, checks=(QUALITY,), repeats=1):
    plain = {"version": "", "input": "", "expected": None, "tags": (), "group": None, "severity": 1, "require": "all"}
    cases = tuple(
        CaseResult(id=str(n), repeats=repeats, checks=checks, previous="pass" if passed else "fail", **plain)
        for n, passed in enumerate(baseline)
    )
    report = SuiteReport(suite_run_id="", suite="", file="/nowhere/suite.yaml", target="", started_at=0, cases=cases)
    return replace(report, baseline=BaselineUsed(suite_run_id="", started_at=0))


def run(suite, answer, earlier=(), stop_after=None):
    """`answer(case, number)` gives whether each check passes, or None in an outage. Gives the report and the trials."""
    slots = [(case.id, "", number) for case in suite.cases for number in range(1, case.repeats + 1)]
    trials = list(earlier)
    tally = RerunTally(suite, slots, trials, workers=4)
    while not tally.is_finished:
        for slot in tally.next_slots(4):
            if len(trials) == stop_after:
                return None, trials
            grades = tuple(Grade(type="", passed=passed) for passed in answer(int(slot[0]), slot[2]) or ())
            graded = {"graders": grades, "label_keys": (None,) * len(grades), "score": 0.0, "outcome": "completed"}
            graded = graded if grades else {"outcome": "error"}
            trials.append(Trial(suite_run_id="", case=slot[0], trial=slot[2], **graded))
            tally.add(trials[-1])
            tally.close(slot)
    return build_suite_report(suite, trials, None), trials


def against_its_baseline(rng, before, after):
    suite = outline([rng.random() < chance for chance in before])
    return run(suite, lambda case, number: [rng.random() < after[case]])
