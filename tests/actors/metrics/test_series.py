from msgspec.structs import replace

from actors.metrics.series import Readings, render
from actors.store.counters import read_counters
from actors.store.latest_results import read_latest_results
from actors.store.runs import SaveRun, close_orphans
from protocol.messages.history import SaveTrials
from protocol.records import Run, new_id
from tests.support.daemon_parts import life_of_a_trial, reported, result, running
from tests.support.service import Samples


async def series_after(world, *requests):
    async with running(world) as (context, _):
        for request in requests:
            await context.post.ask(request)
        counters, latest_results = [
            await context.post.ask(request) for request in (read_counters(), read_latest_results())
        ]
    return Samples(render(Readings(counters, {}, latest_results, [], None, 1, True, None)).decode())


def everyday(run_id=None, **fields):
    return SaveRun(
        Run(
            run_id=run_id or new_id(),
            name="n",
            started_at=1,
            **{"kind": "run", "harness": "fix", "outcome": "success"} | fields,
        )
    )


async def test_a_trial_counts_once_however_often_it_is_saved_reused_or_regraded(world):
    opened, ended, graded = life_of_a_trial()
    reused = replace(graded.trials[0], suite_run_id="t", reused_from="s", judge_cost_usd=0.0)
    regraded = replace(graded.trials[0], suite_run_id="u", judge_cost_usd=0.25)
    suites = [reported(suite_run_id=name) for name in "stu"]
    series = await series_after(world, *suites, opened, ended, graded, graded, SaveTrials((reused, regraded)))
    assert [(s.labels["outcome"], s.value) for s in series.of("skill_eval_trials_total")] == [("completed", 1)]
    assert [series("skill_eval_tokens_total", direction=way) for way in ("in", "out")] == [10, 2]
    assert series("skill_eval_cost_usd_total") == 1.75


async def test_capped_and_orphaned_trials_count_and_what_is_unknown_has_no_sample(world):
    capped = life_of_a_trial(outcome="timed_out", usage=None, cost_usd=None)[:2]
    series = await series_after(world, reported(suite_run_id="s"), *capped, life_of_a_trial()[0], close_orphans())
    assert {s.labels["outcome"]: s.value for s in series.of("skill_eval_trials_total")} == {"timeout": 1, "error": 1}
    assert series("skill_eval_tokens_total") is series("skill_eval_cost_usd_total") is None


async def test_plain_suites_are_in_no_skill_series(world):
    series = await series_after(world, reported(result(5), kind="plain", suite_run_id="s"), *life_of_a_trial())
    assert not [sample for sample in series.all if sample.name.startswith("harness_skill")]


async def test_gauges_hold_the_latest_decided_result_of_each_skill(world):
    series = await series_after(
        world,
        reported(result(5), result(2, skill='a "b"\n\\')),
        reported(result(4, 1)),
        reported(result(0, verdict="partial")),
        reported(result(1), regraded_from="old"),
    )
    assert [series("skill_eval_pass_rate", skill="guide", arm=arm) for arm in ("with", "without")] == [0.8, 0.2]
    assert {s.labels["skill"]: s.value for s in series.of("skill_eval_delta")} == {"guide": 0.6, 'a "b"\n\\': 0.4}


async def test_skills_beyond_the_cap_are_pooled_and_keep_their_place_after_a_restart(world):
    world.configure(server={"metrics_max_skills": 2})
    results = [result(passed, skill=skill) for skill, passed in zip("abcd", (5, 5, 1, 4), strict=True)]
    await series_after(world, reported(*results, suite_run_id="s"))
    series = await series_after(world, *(request for skill in "dcb" for request in life_of_a_trial(skill=skill)))
    assert {s.labels["skill"]: s.value for s in series.of("skill_eval_trials_total")} == {"b": 1, "__other__": 2}
    rates = {s.labels["skill"]: s.value for s in series.of("skill_eval_pass_rate", arm="with")}
    assert rates == {"a": 1, "b": 1, "__other__": 0.5}


async def test_everyday_runs_count_by_exposure_and_trials_do_not(world):
    session = everyday("one", kind="session", skills_shown=("r/a", "r/b"), skills_loaded=("r/a",))
    trial = everyday(kind="trial", skills_loaded=("r/a",))
    series = await series_after(world, session, session, everyday(outcome="failed", skills_shown=("r/a",)), trial)
    assert [(s.labels, s.value) for s in series.of("skill_loads_total")] == [
        ({"repo": "r", "skill": "a", "harness": "fix"}, 1)
    ]
    found = {
        (*map(s.labels.get, ("skill", "exposure", "outcome")), s.value) for s in series.of("skill_run_outcomes_total")
    }
    assert found == {
        ("a", "loaded", "success", 1),
        ("b", "shown", "success", 1),
        ("a", "shown", "failed", 1),
        ("b", "absent", "failed", 1),
    }
