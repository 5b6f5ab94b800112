import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cli.grading.labels.calibration import calibration_from
from cli.grading.labels.file import rubric_digest
from cli.reports.suite_text import slice_rows, span, worst_first
from cli.verdicts.plain.verdict import compute_verdict
from protocol.reports.suites import Attempt, Bar, CaseResult, Check, Graded, SuiteReport

GOOD = calibration_from("judge", [(True, True), (False, False)] * 5, [rubric_digest({})])
POOR = calibration_from("judge", [(True, True), (False, True)] * 5)


def case(*passes, gate=False, judged=False, **more):
    """One attempt for each of `passes`. None is an error."""
    attempts = tuple(
        Attempt(repeat=n, outcome="error")
        if passed is None
        else Attempt(repeat=n, outcome="answered", grades=(Graded(passed=passed, judge_passed=passed, evidence=""),))
        for n, passed in enumerate(passes, 1)
    )
    check = Check(type="x", criterion="x", gate=gate, weight=1, judged=judged)
    plain = {"version": "", "input": "", "expected": None, "tags": (), "group": None, "severity": 1, "require": "all"}
    return plain | {"repeats": len(passes), "checks": (check,), "attempts": attempts} | more


def decide(*cases, **more):
    results = tuple(CaseResult(id=f"c{n}", **fields) for n, fields in enumerate(cases))
    return compute_verdict(
        SuiteReport(suite_run_id="", suite="", file="", target="", started_at=0, cases=results, **more), {}
    )


FIXED = case(True, previous="fail", previous_repeats=1)
CLAIM = {"bar": Bar(improvement=True)}


@pytest.mark.parametrize(
    ("cases", "more", "verdict"),
    [
        ([case(True)], {}, "pass"),
        ([case(True)] * 99 + [case(False)], {}, "fail"),
        ([case(True)] * 9 + [case(False)], {"bar": Bar(min_quality=90)}, "pass"),
        ([case(True)] * 9 + [case(False, severity=2)], {"bar": Bar(min_quality=90)}, "fail"),
        ([case(True)] * 9 + [case(False, tags=("a",))], {"bar": Bar(min_quality=90, min_slice=50)}, "fail"),
        ([case(True)] * 99 + [case(False, gate=True)], {"bar": Bar(min_quality=50)}, "fail"),
        ([case(True, False, gate=True, require="any")], {}, "fail"),
        ([case(True, False, require="any"), case(True, True, False, require="majority")], {}, "pass"),
        ([case(False, previous="fail"), case(True, previous="pass")], {}, "pass"),
        ([case(False, previous="fail", gate=True)], {}, "fail"),
        ([FIXED] * 30 + [case(False, previous="pass")], {"bar": Bar(min_quality=50)}, "fail"),
        ([case(True), case(None)], {"bar": Bar(min_quality=10)}, "partial"),
        ([case(None, previous="pass")], {}, "partial"),
        ([case(None), case(False, gate=True)], {}, "fail"),
        ([case(True)], {"stopped": "the run was interrupted"}, "partial"),
        ([FIXED] * 5, CLAIM, "inconclusive"),
        ([FIXED] * 6, CLAIM, "pass"),
        ([FIXED | {"previous_repeats": None}] * 6, CLAIM, "inconclusive"),
        ([FIXED | {"group": "one"}] * 20, CLAIM, "inconclusive"),
        ([FIXED | {"edited": True}] * 20, CLAIM, "inconclusive"),
        ([case(True, judged=True)], {}, "pass"),
        ([case(True, judged=True, gate=True)], {}, "inconclusive"),
        ([case(False, judged=True, gate=True)], {}, "fail"),
        ([case(True, judged=True, gate=True)], {"calibration": GOOD}, "pass"),
        ([case(True, judged=True)], {"calibration": POOR}, "inconclusive"),
        ([case(False, judged=True, gate=True)], {"calibration": POOR}, "inconclusive"),
    ],
)
def test_the_ship_rule(cases, more, verdict):
    assert decide(*cases, **more).verdict == verdict


def test_the_buckets_are_never_blended():
    report = decide(
        *[case(True, gate=True)] * 8, *[case(True)] * 9, case(True, tags=("edge",)), *[case(False, tags=("edge",))] * 2
    )
    assert (report.gates.passed, report.gates.total, report.accuracy.passed, report.accuracy.n) == (8, 8, 10, 12)
    assert report.quality.score == pytest.approx(1000 / 12)
    assert (report.worst_slice.name, report.worst_slice.passed, report.worst_slice.n) == ("edge", 1, 3)
    assert "97 cases" in report.notes[0]


def test_repeats_do_not_add_to_n():
    report = decide(case(True, True, True), case(True, False, False), case(False, False, False))
    figures = (report.pass_at_1, report.pass_at_k, report.pass_all_k)
    assert [figure.value for figure in figures] == pytest.approx([4 / 9, 2 / 3, 1 / 3])
    assert (report.k, report.accuracy.n, {figure.n for figure in figures}) == (3, 3, {3})


def test_groups_widen_every_interval_and_a_perfect_score_is_doubted():
    alone, grouped = decide(*[case(True)] * 100), decide(*[case(True, group=f"g{n % 5}") for n in range(100)])
    assert alone.accuracy.clustered_ci is None and any("too easy" in note for note in alone.notes)
    assert grouped.accuracy.clustered_ci[0] < 0.6 and grouped.quality.ci[0] < 60 < 95 < alone.quality.ci[0]
    assert slice_rows(grouped)[0][-1] == span(grouped.accuracy.clustered_ci)


cases = st.builds(
    lambda passes, **more: case(*passes, **more),
    st.lists(st.sampled_from([True, True, False, None]), min_size=1, max_size=3),
    gate=st.booleans(),
    previous=st.sampled_from([None, "pass", "fail"]),
    require=st.sampled_from(["all", "any", "majority"]),
)


@given(st.lists(cases, min_size=1, max_size=4), st.sampled_from([None, 50]), st.booleans())
def test_what_is_missing_could_not_have_changed_a_pass_or_a_failure(cases, bar, filler):
    def filled(fields):
        passes = [attempt.grades[0].passed if attempt.grades else filler for attempt in fields["attempts"]]
        return fields | {"attempts": case(*passes)["attempts"]}

    verdict = decide(*cases, bar=Bar(min_quality=bar)).verdict
    assume(verdict != "partial")
    assert verdict == decide(*map(filled, cases), bar=Bar(min_quality=bar)).verdict


def test_the_cases_behind_the_verdict_come_first():
    report = decide(case(True), case(None), case(False), case(False, previous="pass"), case(False, gate=True))
    assert [each.id for each in worst_first(report.cases)] == ["c4", "c3", "c2", "c1", "c0"]


@pytest.mark.parametrize("size", [2, 4, 8, 20])
def test_no_score_has_a_higher_lower_bound_than_a_perfect_one(size):
    def bounds(failed):
        report = decide(*[case(n >= failed, group=f"g{n % (40 // size)}") for n in range(40)])
        return report.accuracy.clustered_ci, report.quality.ci, report.pass_at_1.ci

    for failed in range(1, 40):
        for none, some, every in zip(bounds(0), bounds(failed), bounds(40), strict=True):
            assert some[0] <= none[0] + 1e-9 and some[1] >= every[1] - 1e-9
