"""The statistics of plain suites, against independent implementations."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from cli import statistics
from cli.grading.labels.calibration import calibration_from, wording

counts = st.integers(1, 2000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts)
def test_wilson(count):
    assert statistics.wilson(*count) == pytest.approx(proportion_confint(*count, method="wilson"), abs=1e-12)


@pytest.mark.parametrize(
    ("passed", "n", "interval"), [(10, 12, (55.2, 95.3)), (11, 12, (64.6, 98.5)), (18, 20, (69.9, 97.2))]
)
def test_worked_intervals(passed, n, interval):
    assert tuple(round(end * 100, 1) for end in statistics.wilson(passed, n)) == interval


def test_cases_needed():
    assert [statistics.cases_for_margin(margin) for margin in (0.1, 0.05, 0.01)] == [97, 385, 9604]


def test_mcnemar_on_both_sides_of_25_flips():
    for broken, fixed in itertools.product(range(30), repeat=2):
        theirs = mcnemar([[5, broken], [fixed, 5]], exact=broken + fixed < 25, correction=False)
        assert statistics.mcnemar(broken, fixed) == pytest.approx(theirs.pvalue, rel=1e-9)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=2, max_size=60))
def test_calibration(pairs):
    people, judge = zip(*pairs, strict=True)
    assume(len(set(people)) == 2)
    found = calibration_from("judge", pairs)
    assert found.kappa == pytest.approx(metrics.cohen_kappa_score(people, judge), abs=1e-12)
    assert found.recall_on_failures == pytest.approx(metrics.recall_score(people, judge, pos_label=False))
    assert found.false_positive_rate == pytest.approx(1 - metrics.recall_score(people, judge, pos_label=True))


def test_agreement_alone_earns_no_trust():
    always_passes = calibration_from("judge", [(True, True)] * 90 + [(False, True)] * 10)
    assert (always_passes.kappa, always_passes.distrusted) == (0, True)
    assert calibration_from("judge", [(False, True)] * 20).distrusted
    for pairs in ([(True, True)] * 50, [(True, True), (False, False)]):
        found = calibration_from("judge", pairs)
        assert not found.trusted and not found.distrusted and wording(found).startswith("not calibrated")


@given(counts, st.integers(1, 20))
def test_pass_at_k(count, k):
    passed, n = count
    assume(k <= n)
    drawn = stats.hypergeom(n, passed, k)
    assert statistics.pass_at_k(passed, n, k) == pytest.approx(drawn.sf(0), abs=1e-9)
    assert statistics.pass_all_k(passed, n, k) == pytest.approx(drawn.pmf(k), abs=1e-9)


@given(st.lists(st.tuples(st.sampled_from([0.0, 1.0]), st.integers(0, 6)), min_size=3, max_size=60))
def test_clustered_errors(rows):
    values, groups = zip(*rows, strict=True)
    assume(len(set(groups)) > 1)
    fit = OLS(np.array(values), np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": np.array(groups)})
    assert statistics.clustered_se(values, groups) == pytest.approx(fit.bse[0], abs=1e-7)


def test_only_the_clustered_interval_covers_grouped_cases():
    rng, plain, clustered = random.Random(1), 0, 0
    groups = [n // 10 for n in range(200)]
    for _ in range(400):
        chances = [rng.betavariate(0.8, 0.2) for _ in range(20)]  # Their mean is 0.8.
        values = [float(rng.random() < chances[group]) for group in groups]
        low, high = statistics.wilson(sum(values), len(values))
        plain += low <= 0.8 <= high
        low, high = statistics.clustered_wilson(values, groups)
        clustered += low <= 0.8 <= high
    assert plain / 400 < 0.7 and clustered / 400 > 0.92
