import random

import pytest

from cli.improving.proof import ODDS, Pair, Proof


def played(rates, chance, most_rounds=12):
    """`rates` has each case's true pass rate under the original and under the edit."""
    proof = Proof(dict.fromkeys(rates, Pair(0.1, 0.9)))
    while len(proof.rounds) < most_rounds and not (proof.is_won or proof.is_lost):
        proof.add({case: Pair(*(float(chance.random() < rate) for rate in pair)) for case, pair in rates.items()})
    return proof


@pytest.mark.parametrize(
    "rates",
    [{"a": (0.5, 0.5)}, {"a": (0.1, 0.1), "b": (0.9, 0.9)}, {"a": (0.2, 0.9), "b": (0.9, 0.2)}, {"a": (0.6, 0.5)}],
)
def test_a_bet_on_no_mean_rise_is_rarely_won(rates):
    chance = random.Random(1)
    assert sum(played(rates, chance).is_won for _ in range(1500)) / 1500 <= 1 / ODDS


def test_a_check_that_goes_from_never_to_always_is_proved_in_three_pairs():
    proof = played({"a": (0, 1)}, random.Random(1))
    assert (proof.is_won, len(proof.rounds), Proof(proof.hopes).least_rounds) == (True, 3, 3)
    assert proof.interval[0] > 0


def test_the_interval_holds_the_true_rise():
    chance = random.Random(2)
    intervals = [played({"a": (0.2, 0.7), "b": (0.3, 0.6)}, chance, 4).interval for _ in range(60)]
    assert sum(low <= 0.4 <= high for low, high in intervals) >= 56
