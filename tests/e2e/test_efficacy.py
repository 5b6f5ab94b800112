"""`harness skills efficacy`, over stores whose truth is known."""

import random
from statistics import fmean

import pytest

from tests.support.everyday import everyday_run, fill

GUIDE = "team/guide"


def of(found):
    return {(row["outcome"], row["against"]): row for row in found["comparisons"]}


def test_a_planted_effect_is_recovered_for_the_run_and_for_its_pull_request(world):
    dice, runs, pulls = random.Random(1), [], []
    for number in range(3000):
        loaded, shown = number % 3 == 0, number % 3 == 1
        run = everyday_run(
            [GUIDE] * loaded,
            [GUIDE] * shown,
            ok=dice.random() < 0.5 + 0.25 * loaded,
            turns=dice.randint(10, 20) - 4 * loaded,
            tokens=dice.randint(5000, 9000),
            model=dice.choice(["small", "large"]),
        )
        runs.append(run)
        if number % 2:
            pulls.append((run.run_id, dice.randint(1, 4) - loaded, None, dice.random() < 0.3 - 0.2 * loaded))
    fill(world.state, runs, pulls)

    (skill,) = world.json("skills", "efficacy", "guide", code=0)["skills"]

    assert (skill["skill"], skill["loaded"], skill["shown"], skill["absent"]) == (GUIDE, 1000, 1000, 1000)
    assert (skill["pull_requests"]["runs"], skill["pull_requests"]["red_to_green"]) == (500, None)
    planted = {"success": 0.25, "turns": -4, "tokens": 0, "review_rounds": -1, "reverted": -0.2}
    assert of(skill).keys() == {(outcome, against) for outcome in planted for against in ("absent", "shown")}
    for (outcome, _), row in of(skill).items():
        low, high = row["ci"]
        assert row["difference"] == pytest.approx(planted[outcome], abs=0.75 * (high - low)), row
        assert not (planted[outcome] and low < 0 < high), row
        assert row["n_loaded"] == row["n_other"] == (500 if outcome in ("review_rounds", "reverted") else 1000)
    for words in ((), (GUIDE,)):
        text = world.run("skills", "efficacy", *words, code=0).stdout
        assert "correlation" in text and f"{of(skill)['success', 'absent']['difference']:+.1%} [" in text


@pytest.mark.parametrize("confounder", ["model", "harness", "trigger"])
def test_a_difference_between_strata_is_not_taken_for_the_skills(world, confounder):
    def stratum(name, loaded, absent, tenths):
        uses = [[GUIDE]] * loaded + [[]] * absent
        return [everyday_run(use, ok=n % 10 < tenths, **{confounder: name}) for n, use in enumerate(uses)]

    runs = stratum("strong", 180, 20, tenths=9) + stratum("weak", 20, 180, tenths=3)
    fill(world.state, runs)
    pooled = [fmean(run.outcome == "success" for run in runs if bool(run.skills_loaded) == use) for use in (1, 0)]
    assert pooled[0] - pooled[1] == pytest.approx(0.48)

    (skill,) = world.json("skills", "efficacy")["skills"]

    assert [of(found)["success", "absent"]["difference"] for found in (skill, *skill["strata"])] == [0, 0, 0]


def test_only_everyday_runs_of_the_last_30_days_count_and_it_takes_20(world):
    assert "insufficient data" in world.run("skills", "efficacy", code=0).stdout
    world.stop_daemon()
    counted = [everyday_run([GUIDE] * (n % 2), days_ago=29.9) for n in range(19)]
    ignored = [
        everyday_run([GUIDE], kind="trial"),
        everyday_run([GUIDE], days_ago=30.1),
        everyday_run(outcome="skipped", turns=None),
        everyday_run(ok=False, turns=None, error_class="auth"),
        everyday_run(outcome="interrupted"),
    ]
    fill(world.state, counted + ignored + counted)

    report = world.json("skills", "efficacy")
    assert (report["runs"], report["status"], report["skills"][0]["comparisons"]) == (19, "insufficient data", [])
    assert "insufficient data" in world.run("skills", "efficacy", "guide", code=0).stdout

    world.stop_daemon()
    fill(world.state, [everyday_run(outcome="unknown")])
    (skill,) = world.json("skills", "efficacy")["skills"]
    # Twenty have turns and tokens, but only 19 a known result.
    assert (skill["status"], list(of(skill))) == ("ok", [("turns", "absent"), ("tokens", "absent")])


def test_a_pull_request_counts_once_at_its_latest_and_outlasts_a_new_saving_of_its_run(world):
    run = everyday_run([GUIDE], kind="session")
    fill(world.state, [run], [(run.run_id, 1, None, False)])
    fill(world.state, [], [(run.run_id, 3, None, True)])
    fill(world.state, [run])

    (skill,) = world.json("skills", "efficacy")["skills"]

    assert skill["loaded"] == 1
    assert skill["pull_requests"] == {"runs": 1, "review_rounds": 3, "red_to_green": None, "reverted": 1}
