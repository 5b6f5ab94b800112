import os
from pathlib import Path

from protocol.messages.operations import ListWindows
from tests.support import utility_api
from tests.support.model_server import Status
from tests.support.service import Service, doctor
from tests.support.world import HELPED, processes_with, wait_until


def ended(service, outcome):
    return wait_until(lambda: service.ask(ListWindows(9, outcome)), 120)[-1]


def test_a_skill_that_has_got_worse_overnight_shows_in_doctor_and_the_metrics(world):
    world.agent(HELPED)
    world.case()
    with Service(world) as service:
        world.evaluate(code=0)
        world.agent("finish('wrong')")
        world.configure(
            eval={"schedule": "@every 1s", "schedule_paths": [os.path.relpath(world.repo, world.root / "config")]}
        )
        ended(service, "running")
        world.configure(eval={"schedule": "0 0 29 2 *"})
        window = ended(service, "done")
        checks, series = doctor(world), service.scrape()
        report = world.json("eval", "show", window.suite_run_id)

    assert (window.verdict, report["results"][0]["reused"]) == ("fail", 0)
    assert checks["skill repo/guide"][0] == "warn"
    assert "has got worse on mine: its pass rate fell from 100% to 0%" in checks["skill repo/guide"][1]
    assert checks["schedule"][0] == "ok"
    assert series("skill_eval_regressed", skill="guide") == series("eval_schedule_ok") == 1


def test_a_capped_schedule_goes_on_where_it_stopped_and_passes_over_those_that_cannot_run(world):
    world.shell_agent("ls ~/.agents/skills | wc -l | grep -q 5 && finish right || finish wrong")
    for name in "abc":
        world.case(skill=name)
    world.case(skill="a-typo", promt="?")
    world.case(skill="a-stranger", setup=["no-such-program"])
    settings = {"schedule": "@every 1s", "schedule_paths": [str(world.repo)], "max_cost_usd": 0.0016}
    world.configure(eval=settings)
    with Service(world) as service:
        wait_until(lambda: len(service.ask(ListWindows(9, "partial"))) >= 2, 140)
        world.configure(eval={"schedule": "0 0 29 2 *"})
        nights = service.ask(ListWindows(9, "partial"))[::-1][:2]
    passed = [[turn.skill for turn in night.turns if turn.verdict == "pass"] for night in nights]
    assert passed == [["a"], ["b", "c"]]
    for night in nights:
        assert sum(turn.cost_usd for turn in night.turns) <= 0.0016 + 1e-9
        assert "a-typo" in night.reason
    assert "no-such-program" in nights[0].reason


def test_with_no_paths_it_measures_the_serving_clones(world, serve):
    api = serve(lambda seen: Status(503))
    utility_api.configure(world, api)
    world.agent()
    world.case(delivery="project")
    world.commit()
    world.configure(skill_repo={"team": {"remote": str(world.repo)}}, eval={"schedule": "@every 1s"})
    with Service(world) as service:
        assert "run `harness skills sync`" in ended(service, "error").reason
        world.run("skills", "sync")
        (result,) = world.json("eval", "show", ended(service, "done").suite_run_id)["results"]
        assert world.json("skills", "search", "widget")["degraded"]
        series = service.scrape()
    assert (result["repo"], result["skill"], result["verdict"]) == ("team", "guide", "pass")
    assert series("skill_loads_total", skill="guide", harness="codex") == 0
    assert series("skill_recent_runs", skill="guide", exposure="loaded", outcome="success") == 0
    assert series("skill_search_degraded_total", reason="embeddings_unavailable") == 1
    assert series("skill_search_degraded_total", reason="skills_not_embedded") >= 1


def test_the_eval_is_a_child_process_that_never_overlaps_and_ends_with_its_time_or_the_daemon(world):
    world.agent("time.sleep(300)")
    world.case()
    settings = {"schedule": "@every 1s", "schedule_paths": [str(world.repo)], "schedule_timeout_seconds": 3}
    world.configure(eval=settings)
    with Service(world) as service:
        ended(service, "skipped")
        world.configure(eval={"schedule_timeout_seconds": 300})
        assert ended(service, "timeout").reason == "it took over 3 s"
        ended(service, "running")
        (child,) = wait_until(lambda: processes_with(f"--json\0{world.repo}"))
        assert f"PPid:\t{service.process.pid}\n" in Path(f"/proc/{child}/status").read_text()
        assert service.scrape()("eval_schedule_ok") == 0
        assert service.stop() == 0
    assert not processes_with(f"--json\0{world.repo}")
    assert not processes_with(str(world.root / "mine.py"))
    assert world.daemon_pid() is None
