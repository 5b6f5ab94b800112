"""An author's day, through the command."""

import json

from tests.support.world import write_files

SAYS = "finish(load().split('---')[2] if has_skill else 'nothing', cost=0.25)"


def test_edit_try_commit_and_look_back(world):
    world.agent(SAYS)
    evals = [
        {"id": number, "name": name, "prompt": "Go.", "assertions": [{"type": "contains", "value": name}]}
        for number, name in enumerate(("cancel-leak-timeout", "close"))
    ]
    files = {"evals/evals.json": json.dumps({"evals": evals})}
    folder = world.skill(body="close", files=files)
    first = world.commit()
    world.start_daemon()
    assert "has not been run" in world.run("eval", "history", folder, code=0).stdout
    look = world.run("eval", "try", folder, code=0).stdout
    assert "a first look, in which 1 of 2 checks failed" in look and "cancel-leak-timeout fails" in look

    world.skill(body="close cancel-leak-timeout")
    tried = world.json("eval", "try", folder, "--case", "cancel-leak-timeout", "--runs", 3, "--note", "<b>leak", code=0)
    (move,) = tried["moved"]
    assert (tried["runs"], tried["cost_usd"], tried["not_run"], move["direction"]) == (3, 0.75, ["close"], "rose")
    assert (move["before"], move["now"]) == ({"passed": 0, "trials": 2}, {"passed": 3, "trials": 3})
    assert "rose from 0/2 to 3/3" in world.run("eval", "show", "last", code=0).stdout
    assert "none (a try)" in world.run("eval", "list", code=0).stdout
    world.run("eval", "report", "last", "--html", "../try.html", "--markdown", "../try.md", "--junit", "../t", code=0)
    assert all("3/3" in (world.root / name).read_text() for name in ("try.html", "try.md", "t"))
    assert (world.root / "try.html").read_text().count("Final message") == 3
    assert "is a try" in world.run("eval", "regrade", "last", code=2).stderr

    second = world.commit()
    verdict = world.json("eval", "run", folder, "--fixed", "--trials", 3, code=0)
    assert verdict["results"][0]["reused"] == 0
    write_files(folder, {"unrun.md": "Not run yet."})
    history = world.json("eval", "history", folder, "--html", "../history.html", code=0)
    assert [(v["commit"], v["note"], v["score"], v["verdict"], v["cost_usd"]) for v in history["versions"]] == [
        (first, "change", 0.5, None, 1),
        (second, "<b>leak", 1, "pass", 3.75),
    ]
    page = (world.root / "history.html").read_text()
    assert history["cost_usd"] == 4.75 and "Score by version" in page and "&lt;b&gt;leak" in page


def test_a_trigger_trial_that_loads_nothing_ends_after_eight_responses(world):
    world.agent("[emit('turn', cost_usd=0.01) for _ in range(9)]; time.sleep(600)")
    world.case({"type": "skill_loaded", "expect": False})
    (trial,) = world.evaluate(trials=1)["trials"]
    assert (trial["outcome"], trial["passed"]) == ("completed", True)
