"""`eval compare` through the command, with every form of its report."""

from xml.etree import ElementTree

READER = "finish('right' if has_skill and 'answer' in load() else 'wrong')"


def test_an_improvement_is_called_one_in_every_form(world):
    world.skill(body="Nothing useful.")
    world.case()
    world.agent(READER)
    world.commit()
    world.skill(body="The answer.")
    files = {form: world.root / f"report.{form}" for form in ("junit", "markdown", "html")}
    words = ("skills/guide@main", "./skills/guide", "none", "--fixed", "--trials", 5)

    assert world.json("eval", "compare", *words, "--dry-run", code=0)["results"][0]["max_runs"] == 15
    done = world.run("eval", "compare", *words, *(f"--{form}={path}" for form, path in files.items()), code=0)

    assert done.stdout.startswith("DONE  1 better, 1 inconclusive")
    assert "15 agent runs" in done.stdout
    report = world.json("eval", "show", "last")
    best = report["comparisons"][0]
    wanted = {"tested": "./skills/guide", "control": "skills/guide@main", "target": "mine", "verdict": "better"}
    assert {name: best[name] for name in wanted} == wanted
    assert (best["delta"], len(report["trials"]), report["cost_usd"]) == (1, 15, 0.15)
    assert "BETTER  ./skills/guide against skills/guide@main" in world.run("eval", "show", "last").stdout
    assert "BETTER" in files["markdown"].read_text()
    assert "none against skills/guide@main" in files["html"].read_text()
    assert [len(test.findall("failure")) for test in ElementTree.parse(files["junit"]).iter("testcase")][:2] == [0, 1]

    world.case({"type": "final_regex", "pattern": "wrong"})
    world.commit()
    assert "cannot be resumed" in world.run("eval", "compare", "--resume", report["suite_run_id"], code=2).stderr


def test_a_comparison_is_graded_again(world):
    world.skill(body="The answer.")
    world.case()
    world.agent(READER)
    first = world.json("eval", "compare", "none", "skills/guide", code=0)
    world.case({"type": "final_regex", "pattern": "wrong"})
    again = world.json("eval", "regrade", first["suite_run_id"], code=0)
    assert [report["comparisons"][0]["verdict"] for report in (first, again)] == ["better", "worse"]


def test_a_description_that_takes_another_skills_prompts_fails_the_merge_gate(world):
    world.agent("""
        word = prompt.split()[-1]
        path = next(path for path in projected if word in open(path).read().split("---")[1])
        emit("tool_call", tool="read", path=path)
        finish("right" if word in open(path).read().split("---")[2] else "wrong")
    """)
    for slug, word in (("audit", "logs"), ("ledger", "ledger")):
        world.skill(slug, f"For the {word}", body=f"All about the {word}.")
        world.case(skill=slug, prompt=f"Check the {word}")
    world.commit()
    world.skill("audit", "For the logs and the ledger", body="All about the logs.")

    report = world.json("eval", "run", "--changed-since", "main", code=1)

    assert {result["skill"]: result["verdict"] for result in report["results"]} == {"audit": "pass", "ledger": "fail"}
    assert "audit collides with ledger: it was loaded in " in report["reason"]
