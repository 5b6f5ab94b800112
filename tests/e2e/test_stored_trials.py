"""Stored trials never make a verdict that fresh ones would not, and only like is compared with like."""

import json

from tests.support.world import Switch, of_arm, write_files

USELESS = "has_skill and load(); finish('right')"


def result_of(world, *arguments, code):
    return world.json("eval", "run", *arguments, code=code)["results"][0]


def script(path, body):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return str(path)


def test_installing_a_graders_tool_is_no_lift(world):
    tools = world.root / "tools"
    script(tools / "other", "true")
    world.env["PATH"] += f":{tools}"
    world.case({"type": "command", "run": ["sh", "-c", "checker"]})
    world.agent(USELESS)
    result_of(world, code=1)
    script(tools / "checker", "true")
    assert result_of(world, "--dry-run", code=0)["reused"] == 0
    world.skill(body="Other steps.")
    assert result_of(world, code=1)["delta"] == 0


def test_a_changed_script_or_grader_outside_the_case_ends_the_reuse(world):
    helper, grader = (script(world.root / folder / "run", "exit 1") for folder in ("helpers", "graders"))
    world.case({"type": "command", "run": [grader]})
    world.agent(USELESS, expose=[str(world.root / "helpers")])
    for changed in (helper, grader):
        world.evaluate(trials=1)
        assert result_of(world, "--dry-run", code=0)["reused"] == 2
        script(world.root / changed, "exit 0")
        assert result_of(world, "--dry-run", code=0)["reused"] == 0


def test_a_change_that_no_key_holds_cannot_pass_a_new_version(world, serve):
    switch = Switch(serve, "wrong")
    world.case()
    world.agent(f"has_skill and load(); finish({switch.read})")
    result_of(world, code=1)
    switch.value = "right"
    world.skill(body="Other steps.")
    report = world.evaluate(code=1)
    assert report["results"][0]["delta"] == 0
    assert {(trial["score"], trial["reused_from"]) for trial in of_arm(report, "without")} == {(1, None)}
    assert result_of(world, code=1)["runs"] == 0


def test_a_stale_base_neither_passes_nor_fails_a_change(world, serve):
    switch = Switch(serve, "right")
    world.case()
    world.case(name="two", prompt="Steady.")
    world.agent(f"finish('right' if prompt == 'Steady.' else {switch.read})")
    base = world.commit()
    world.skill(body="Reworded once.")
    result_of(world, "--changed-since", base, code=0)
    switch.value = "wrong"
    world.skill(body="Reworded twice.")
    assert result_of(world, "--changed-since", base, code=0)["change"] == 0


def test_lower_prices_are_no_saving(world):
    world.case()
    world.agent("has_skill and load(); finish('right', cost=None)", model="m")
    world.configure(budget={"prices": {"m": {"input_per_mtok": 10, "output_per_mtok": 10}}})
    result_of(world, code=1)
    world.configure(budget={"prices": {"m": {"input_per_mtok": 5, "output_per_mtok": 5}}})
    world.skill(body="The steps of guide. ")
    (case,) = result_of(world, code=1)["cases"]
    assert case["with"]["cost_usd"]["mean"] == case["without"]["cost_usd"]["mean"] == 0.005


def test_a_fresh_run_that_differs_beyond_chance_replaces_the_earlier_ones(world, serve):
    switch = Switch(serve, "wrong")
    world.case()
    world.agent(f"finish({switch.read} if has_skill and load() else 'wrong')")
    result_of(world, code=1)
    switch.value = "right"
    result_of(world, "--fresh", code=0)
    result = result_of(world, code=0)
    assert [result[name] for name in ("runs", "reused", "delta")] == [0, 10, 1]
    (note,) = [note for note in result["notes"] if note.startswith("Earlier verdicts")]
    assert (note.count("fail"), note.count("pass")) == (1, 1)


def test_fewer_repeats_are_no_improvement(world):
    every_third_fails = 'read n; echo >> "$n"; [ $(( $(wc -l < "$n") % 3 )) = 0 ] && echo no || echo yes'
    cases = [{"input": f"count{n}", "expected": "yes", "grader": "exact_match"} for n in range(8)]
    suite = world.suite(every_third_fails, cases, min_quality=0)
    world.run("suite", "run", suite, "--repeats", 3, "--concurrency", 1, "--save-baseline", code=0)
    report = world.json("suite", "run", suite, "--claim-improvement", code=1)
    assert (report["fixes"], "the baseline had 3 repeats" in report["reason"]) == ([], True)


def test_a_kinder_judge_is_no_improvement(world, serve):
    world.judge(serve(lambda seen: json.dumps({"score": 5 if seen.model == "kind" else 1})))
    cases = [{"input": str(n), "grader": {"type": "model_based", "rubric": "Good."}} for n in range(8)]
    suite = world.suite("cat", cases)
    world.run("suite", "run", suite, "--save-baseline", code=1)
    report = world.json("suite", "run", suite, "--judge", "kind", "--claim-improvement", code=1)
    assert "the baseline had another judge" in report["reason"]
