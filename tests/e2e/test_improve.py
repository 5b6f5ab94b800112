"""`eval improve`, through the command."""

import json
import re
import signal

import pytest

from tests.support.model_server import Call
from tests.support.real_agents import AGENTS, PRICE, add_target
from tests.support.world import Switch, wait_until, write_files

# An agent says the words of its skill's lines that hold `always`, or that name what its prompt does.
AGENT = """
role = os.environ.get("HARNESS_ROLE")
def rewrite(path, change):
    text = change(open(path).read())
    open(path, "w").write(text)
if role == "editor":
    {editor}
    finish("Thinking aloud.\\n\\nI taught it the rule.", cost=0.1)
elif role == "writer":
    {writer}
    finish("done", cost=0.1)
else:
    lines = load().split("---")[2].splitlines()
    finish(" ".join(line for line in lines if line.split(":")[0] in ("always", prompt.split()[-1])), cost=0.1)
"""
HELPS = "rewrite('SKILL.md', lambda text: text + 'always: lock\\n')"
BY_HEART = "rewrite('SKILL.md', lambda text: text + 'door_17: lock\\n')"
BREAKS = "rewrite('SKILL.md', lambda text: text.replace('always: wave', 'always: lock'))"
RENAMES = "rewrite('case.toml', lambda text: text.replace('door_17', 'gate_42'))"


def skill(world, editor=HELPS, writer=RENAMES):
    world.agent(AGENT.format(editor=editor, writer=writer))
    folder = world.skill(body="always: wave")
    world.case({"type": "final_regex", "pattern": "lock"}, name="leave", prompt="Leave by door_17")
    world.case({"type": "final_regex", "pattern": "wave"}, name="greet", prompt="Greet Ann")
    world.commit()
    world.start_daemon()
    return folder


def names(world, role):
    return [run for run in world.json("runs", "--limit", 500)["runs"] if f"/{role}/" in run["name"]]


def test_an_edit_that_helps_is_proved_shown_and_applied(world):
    folder = skill(world)
    text = (folder / "SKILL.md").read_bytes() + b"Example: postgres://user:password@localhost/db\n"
    (folder / "SKILL.md").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    world.commit()
    saved = (folder / "SKILL.md").read_bytes()
    report = world.json("eval", "improve", folder, "--patch", "../p.patch", "--html", "../page.html", code=0)
    assert (report["verdict"], report["runs"], report["cost_usd"]) == ("better", 13, pytest.approx(1.3))
    assert (folder / "SKILL.md").read_bytes() == saved
    (edit,), proof = report["edits"], report["proof"]
    assert (edit["reason"], edit["dropped"], edit["moved"][0]["direction"]) == ("I taught it the rule.", None, "rose")
    assert (proof["cases"], proof["original"], proof["edited"], report["watched"]) == (
        ["twin of leave"],
        0,
        1,
        ["greet"],
    )
    assert 0 < proof["interval"][0] < proof["interval"][1]
    assert "+always: lock" in (world.root / "page.html").read_text()
    world.git("apply", "--check", world.root / "p.patch")
    assert [each["verdict"] for each in world.json("eval", "list")["suite_runs"]] == ["better"]
    shown = world.run("eval", "show", "last", code=0).stdout
    assert "+always: lock" in shown and "13 agent runs, with jsonl" in shown
    history = world.json("eval", "history", folder)
    rows = [(each["note"], each["verdict"]) for each in history["versions"]]
    assert rows == [("change", None), ("draft: I taught it the rule.", "better")]
    assert (history["cost_usd"], history["editors_usd"]) == pytest.approx((1.3, 0.2))

    again = world.json("eval", "improve", "--resume", "last", "--apply", code=0)
    assert (again["applied"], len(world.json("runs")["runs"])) == (True, 13)
    assert (folder / "SKILL.md").read_bytes() == saved + b"always: lock\r\n"
    nothing = world.json("eval", "improve", folder, code=1)  # The draft's trials are the working copy's by now.
    assert (nothing["runs"], "already passes" in nothing["reason"]) == (0, True)


def test_an_edit_learnt_by_heart_is_offered_and_never_applied(world):
    folder = skill(world, BY_HEART)
    report = world.json("eval", "improve", folder, "--apply", code=1)
    assert (report["verdict"], report["edits"][0]["copied"]) == ("inconclusive", ['"door_17"'])
    assert "the cases that the editor saw" in report["reason"] and "+door_17: lock" in report["patch"]
    assert not world.git("status", "--porcelain")


@pytest.mark.parametrize(
    ("editor", "why"),
    [
        ("pass", "changed nothing"),
        (BREAKS, "it broke greet"),
        (HELPS + "; open('key.md', 'w').write('ghp_' + 'a1B2' * 9)", "a secret"),
    ],
)
def test_a_bad_edit_is_dropped_and_the_search_soon_ends(world, editor, why):
    report = world.json("eval", "improve", skill(world, editor), code=1)
    assert (report["verdict"], report["patch"]) == ("unchanged", "") and why in report["edits"][0]["dropped"]
    assert len(report["edits"]) <= 4


def test_the_editor_and_the_writer_each_see_only_their_own_part(world):
    look = "print(json.dumps({'type': 'tool_call', 'tool': 'look', 'command': %s}))"
    sees = look % f"repr([sorted(glob.glob('**', recursive=True)), projected, os.path.exists('{world.repo}/skills')])"
    folder = skill(world, f"{sees}; open('told.md', 'w').write(prompt); {HELPS}", f"{sees}; {RENAMES}")
    write_files(folder / "evals/leave", {"checks/hidden.txt": "hidden-test", "solution/answer.txt": "the-answer"})
    patch = world.json("eval", "improve", folder, code=0)["patch"]
    assert "Leave by door_17" in patch and re.search("FAILED: .*lock", patch) and "always: wave" in patch
    assert "hidden-test" not in patch and "the-answer" not in patch
    editor, writer = (world.json("runs", names(world, role)[0]["run_id"])["events"][0] for role in ("editor", "writer"))
    assert "[['SKILL.md'], [], False]" in str(editor)
    assert "'case.toml', 'checks', 'checks/hidden.txt', 'solution', 'solution/answer.txt'], [], False]" in str(writer)


def test_a_bad_twin_is_written_once_more_and_then_named(world):
    too_easy = RENAMES + "; rewrite('case.toml', lambda text: text.replace('\"lock\"', '\"x?\"'))"
    report = world.json("eval", "improve", skill(world, writer=too_easy), code=1)
    assert (report["verdict"], len(names(world, "writer"))) == ("inconclusive", 2)
    assert "twin of leave" in report["reason"] and "untouched scaffold" in report["reason"] and report["patch"]


@pytest.mark.parametrize(("editor", "verdict"), [(HELPS, "better"), (BY_HEART, "inconclusive")])
def test_held_out_cases_take_the_place_of_twins(world, editor, verdict):
    folder = skill(world, f"assert os.listdir() == ['SKILL.md'] and 'hatch' not in prompt; {editor}", "sys.exit(1)")
    evals = [{"id": 1, "prompt": "Go by hatch_3", "assertions": [{"type": "contains", "value": "lock"}]}]
    write_files(folder, {"more/evals.json": json.dumps({"evals": evals})})
    report = world.json("eval", "improve", folder, "--hold-out", folder / "more/evals.json")
    assert (report["verdict"], names(world, "writer")) == (verdict, [])


def test_a_cap_that_cannot_pay_for_a_proof_is_told_before_it_is_spent(world):
    folder = skill(world)
    first, second = (world.json("eval", "improve", folder, "--max-cost-usd", 1, code=1) for _ in range(2))
    assert (first["runs"], second["runs"]) == (1, 0) and "cannot pay" in second["reason"]
    more = world.json("eval", "improve", "--resume", first["suite_run_id"], "--max-cost-usd", 5, code=0)
    assert more["runs"] == len(world.json("runs")["runs"]) == 13


def test_a_dear_editor_leaves_the_money_for_the_proof(world):
    dear = "emit('turn', cost_usd=2); "
    folder = skill(world, dear + HELPS, dear + RENAMES)
    world.case({"type": "final_regex", "pattern": "never"}, name="mend", prompt="Mend it")
    report = world.json("eval", "improve", folder, "--max-cost-usd", 7, code=0)
    assert (len(report["edits"]), report["cost_usd"] <= 7) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_search_is_resumed_and_pays_for_nothing_twice(world, serve, stop):
    held = Switch(serve, True)
    folder = skill(world, writer=f"time.sleep(600 * {held.read}); {RENAMES}")
    process = world.start("eval", "improve", folder, "--patch", "../p.patch")
    wait_until(lambda: held.reads)
    process.send_signal(stop)
    process.communicate()
    assert world.json("eval", "show", "last")["stopped"]
    held.value = lambda arm: False
    report = world.json("eval", "improve", "--resume", "last", code=0)
    assert (report["runs"], report["known_cost_usd"], len(names(world, "editor"))) == (14, pytest.approx(1.3), 1)
    assert (world.root / "p.patch").read_text() == report["patch"]
    world.skill(body="Something else.")
    assert "the skill changed" in world.run("eval", "improve", "--resume", "last", code=2).stderr


def test_apply_refuses_if_the_files_changed_meanwhile(world, serve):
    held = Switch(serve, True)
    folder = skill(world, writer=f"[time.sleep(0.05) for _ in iter(lambda: {held.read}, False)]; {RENAMES}")
    process = world.start("eval", "improve", folder, "--apply")
    wait_until(lambda: held.reads)
    mine = (world.skill(body="My own edit.") / "SKILL.md").read_text()
    held.value = lambda arm: False
    out, err = process.communicate()
    assert (process.returncode, (folder / "SKILL.md").read_text()) == (2, mine)
    assert "changed meanwhile" in err and "+always: lock" in out


CHOOSES = """
if os.environ.get("HARNESS_ROLE"):
    text = open("SKILL.md").read().replace("description: Doors", "description: Doors {words}")
    open("SKILL.md", "w").write(text + {body!r})
elif prompt.split()[0] in open(mine).read().split("---")[1].split():
    load()
finish("right")
"""


@pytest.mark.parametrize(
    ("words", "body", "verdict"),
    [
        ("Lock", "", "better"),
        ("Lock Paint", "", "unchanged"),
        ("Lock", "x", "unchanged"),
    ],
)
def test_a_description_must_mend_misses_and_take_no_other_prompt(world, words, body, verdict):
    world.agent(CHOOSES.format(words=words, body=body))
    asked = {"Lock the door": True, "Lock a gate": True, "Doors creak": True, "Sing a song": False}
    triggers = [{"query": query, "should_trigger": should} for query, should in asked.items()]
    folder = world.skill(description="Doors", files={"evals/trigger_evals.json": json.dumps(triggers)})
    world.skill("painting", "Paint the doors")
    world.case(skill="painting", prompt="Paint doors")
    report = world.json("eval", "improve", folder, "--goal", "trigger")
    assert report["verdict"] == verdict, report


EDITS = {
    "helps": "echo 'always: lock' >> SKILL.md",
    "inert": "echo 'Be kind.' >> SKILL.md",
    "by heart": "echo 'door_17: lock' >> SKILL.md",
    "breaks": "sed -i 's/always: wave/always: lock/' SKILL.md",
}


@pytest.mark.parametrize("adapter", ["claude-code", "codex"])
@pytest.mark.parametrize("edit", EDITS)
def test_real_agents_edit_write_twins_and_are_tested(world, serve, real_program, adapter, edit):
    def model(seen):
        if not seen.is_turn:
            return "A title"
        if "Edit the skill in place" in seen.text:  # It has one idea, and then no more.
            return [Call("shell", {"command": "true" if "An earlier edit" in seen.text else EDITS[edit]}), "So."][
                seen.step
            ]
        if "into a twin" in seen.text:
            return [Call("shell", {"command": "sed -i s/door_17/gate_42/ case.toml"}), "Written."][seen.step]
        place = re.search(r"Leave by (\w+)|Greet (Ann)", seen.text)[0].split()[-1]
        return [Call("skill", {"name": "guide"}), str(re.findall(rf"(?:always|{place}): (\w+)", seen.text))][seen.step]

    folder = skill(world)
    real_program(AGENTS[adapter][0])
    world.configure(budget={"prices": {AGENTS[adapter][1]: PRICE}})
    add_target(world, adapter, serve(model).url)
    report = world.json("eval", "improve", folder, "--target", adapter, timeout=900)
    expected = {"helps": "better", "by heart": "inconclusive"}.get(edit, "unchanged")
    assert (report["verdict"], report["stopped"]) == (expected, False), report


def test_no_edit_is_paid_for_while_the_agent_is_not_shown_the_skill(world, serve, real_program):
    folder = skill(world)
    write_files(
        folder,
        {"SKILL.md": "---\nname: guide\ndescription: How to leave and greet\npaths: ['*.go']\n---\nalways: wave\n"},
    )
    real_program("claude")
    add_target(world, "claude-code", serve(lambda seen: "No idea.").url)
    report = world.json("eval", "improve", folder, "--target", "claude-code", code=1)
    assert (report["verdict"], report["runs"], "`paths`" in report["reason"]) == ("unchanged", 2, True)
