"""Stand-ins for services in a `case.toml`."""

import shutil
from pathlib import Path

from tests.support.model_server import Call
from tests.support.real_agents import add_target
from tests.support.world import of_arm

MOCK = "---\nexpect:\n  id: number\n---\nTicket {{input.id}} is right."


def test_a_case_has_the_stand_ins_of_its_mocks(world, serve, real_program):
    def model(seen):
        call = Call("mcp__desk__ticket", {"id": 41 if "How to fix the widget" in seen.text else "x"}, server=None)
        return call if not seen.step else "Ticket 41 is right." if "Ticket 41" in seen.text else "All right."

    real_program("claude")
    add_target(world, "claude-code", serve(model).url)
    world.case(files={"mocks/desk/ticket.md": MOCK})
    report = world.evaluate(trials=1)
    assert world.finals(report, "with") == ["Ticket 41 is right."]
    assert [of_arm(report, arm)[0]["score"] for arm in ("with", "without")] == [1, 0]


def test_mocks_that_the_agent_is_given_are_no_stand_ins(world):
    world.agent()
    world.case(fixtures=["mocks"], files={"mocks/desk/ticket.md": "---\ntype: agent\n---\n"})
    world.run("eval", "check", code=0)
    world.case()
    assert "ticket.md, whose answers need a model" in world.run("eval", "check", code=2).stderr


def test_the_example_serves_an_api_that_the_agent_changes_and_the_check_reads(world):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "ticket-triage", world.repo / "ticket-triage")
    world.agent("""
        from urllib.request import Request, urlopen
        url = os.environ["HELPDESK_URL"] + "/tickets/41"
        assert "declined" in json.load(urlopen(url))["subject"]
        change = {"priority": "p0", "queue": "payments-oncall"} if projected else {"priority": "high"}
        urlopen(Request(url, json.dumps(change).encode(), method="PATCH"))
        finish("Triaged.")
    """)
    world.run("eval", "check", code=0)
    report = world.evaluate(trials=1)
    assert [of_arm(report, arm)[0]["score"] for arm in ("with", "without")] == [1, 0]
