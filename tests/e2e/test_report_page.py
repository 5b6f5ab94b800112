"""The HTML report of real runs, in a real browser."""

import io
import json
import select
import socket
from base64 import b64encode
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import expect

from cli.reports.page.model import FileView, Row, Side
from cli.reports.page.render import render
from cli.reports.page.skill_page import bare_skill_page
from cli.verdicts.report import build_report
from tests.support.browser import chromium, opened
from tests.support.model_server import Call
from tests.support.stored_runs import made_up, planned, store

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!-- \x1b[31mred\x1b]0;title\x07 \u202egnp"
AS_SHOWN = "</script><img src=x onerror=\"document.title='run'\"><!-- \\x1b[31mred\\x1b]0;title\\x07 \\u202egnp"
KEY = "agent-key-0123456789"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def shown_rows(tab):
    return tab.locator("#rows > details:not([hidden]) .case").all_text_contents()


def test_a_private_run_gives_a_page_that_is_filtered_and_opened_by_keyboard(world, browser):
    world.case(name="easy", prompt="Say it.")
    world.case(name="<i>hard", prompt="Mend <b>it</b>.")
    world.agent(
        f"""
        if has_skill: load()
        emit("tool_call", tool="bash", command={MARKUP!r}, is_error=True)
        open("notes.txt", "w").write({MARKUP!r})
        finish(("right " if has_skill or "Say" in prompt else "wrong ") + {MARKUP!r} + os.environ["MY_KEY"])
        """,
        env_file=world.env_file("agent.env", MY_KEY=KEY),
        secrets_env=["MY_KEY"],
    )
    files = {form: world.root / "out" / form for form in ("junit", "markdown")} | {"html": world.root / "page.html"}
    options = [word for form, path in files.items() for word in (f"--{form}", path)]
    world.run("eval", "run", "--private", "--fixed", "--trials", 2, *options, code=1)
    assert ElementTree.parse(files["junit"]).getroot().get("failures") == "1"
    assert "| \\<i\\>hard | with | 2/2 |" in files["markdown"].read_text()
    assert KEY not in files["html"].read_text()

    with opened(browser, files["html"]) as tab:
        expect(tab.locator("h1")).to_have_text("inconclusive guide on mine")
        assert len(shown_rows(tab)) == 4
        for key in ("/", "Shift+Tab", "Shift+Tab", "ArrowRight"):
            tab.keyboard.press(key)
        expect(tab.get_by_label("Failures")).to_be_checked()
        assert shown_rows(tab) == []  # Only the control failed.
        tab.keyboard.press("ArrowLeft")
        for key in ("Tab", "Tab", "Tab", "ArrowDown", "Enter"):
            tab.keyboard.press(key)
        row = tab.locator("#rows > [open]")
        expect(row.locator(".side h3")).to_have_text(["with pass", "without fail"])
        expect(row.locator(".case")).to_have_text("<i>hard round 2")
        first, second = row.locator(".side").all()
        assert first.bounding_box()["y"] == second.bounding_box()["y"]
        expect(row.locator("h4:text('Prompt') + pre")).to_have_text("Mend <b>it</b>.")
        expect(second.locator("h4:text('Final message') + pre")).to_have_text(f"wrong {AS_SHOWN}[REDACTED]")
        expect(second.locator(".timeline code")).to_have_text(AS_SHOWN)
        expect(second.locator(".diff .added")).to_have_text(f"+{AS_SHOWN}")
        expect(second.locator(".marks")).to_contain_text("no match")
        assert (tab.title(), tab.locator("img, i").count()) == ("INCONCLUSIVE: guide on mine", 0)

        tab.get_by_role("link", name="easy").click()
        assert shown_rows(tab) == ["easy round 1", "easy round 2"]
        tab.get_by_label("Cases", exact=True).select_option("")
        tab.get_by_role("searchbox").fill("WRONG notes.txt")
        assert shown_rows(tab) == ["<i>hard round 1", "<i>hard round 2"]


def test_a_fail_shows_its_cause_what_was_asked_and_what_the_agent_made(world, serve, real_program, browser):
    made = "seq 9000 > a.csv; echo 'x = 1' > m.py; seq 9000 > z.csv; echo made-three-files"
    model = serve(lambda seen: [Call("shell", {"command": made}), "Made them."][seen.step])
    real_program("claude")
    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    world.case({"type": "file_exists", "path": "m.py"}, {"type": "final_regex", "pattern": "total: <\\d+>"})
    file = world.root / "page.html"
    world.run("eval", "run", "--agent", "claude-code", "--fixed", "--trials", 2, "--html", file, code=1)
    with opened(browser, file) as tab:
        expect(tab.locator(".verdict .findings li").first).to_contain_text("The skill was loaded in 0 of 2 trials")
        expect(tab.locator(".tiles b").nth(1)).to_have_text("0.50")
        expect(tab.locator("h2:text('Checks') ~ .scrolls tbody tr").first).to_have_text("onem.py exists2/22/2")

        interval = tab.locator(".estimate span").all_text_contents()
        assert [f"95% interval {each}" for each in interval] == [tab.locator(".tiles small").first.text_content()]
        tab.locator("#rows summary").last.click()
        side = tab.locator(".side").first
        expect(side.locator(".marks b").last).to_have_text("the final message matches /total: <\\d+>/")
        expect(side.locator(".timeline .output")).to_contain_text("made-three-files")
        expect(side.locator(".files summary code")).to_have_text(["a.csv", "m.py", "z.csv"])
        expect(side.locator(".files li").nth(1)).to_contain_text("+x = 1")
        link = tab.evaluate("location.hash")
        assert link.startswith("#row-guide-on-claude-code-one-2-")
        tab.locator("#rows > [open] > summary").click()
        tab.get_by_label("Errors").check()
        tab.evaluate(f"location.hash = ''; location.hash = '{link}'")
        expect(tab.locator("#rows > [open] .side").first).to_be_visible()
    world.run("eval", "report", "last", "--html", file, code=0)
    assert f'id="{link[1:]}"' in file.read_text()


def test_what_a_real_agent_made_is_seen_and_saved_and_can_run_nothing(world, serve, real_program, browser):
    picture = io.BytesIO()
    Image.new("RGB", (240, 60), "teal").save(picture, "PNG")
    site = "<link rel=stylesheet href=s.css><h1>Sales</h1><img src=../a.png><a href=other.html>on</a>"
    site += "<script>document.body.remove()</script>"
    files = {"a.png": picture.getvalue(), "dist/index.html": site.encode(), "dist/s.css": b"h1 { color: red }"}
    files["notes.md"] = b"# Notes\n\n| a |\n|---|\n| 1 |\n"
    script = "\n".join(f"echo {b64encode(data).decode()} | base64 -d > {name}" for name, data in files.items())
    script = "mkdir dist\n" + "true A line of a long script, which goes on for a while\n" * 42 + script
    model = serve(lambda seen: [Call("shell", {"command": script}), "Made them."][seen.step])
    real_program("claude")
    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    world.case({"type": "command", "run": ["sh", "-c", "seq 1000; false"]}, prompt="Chart it. " * 500 + "In teal.")
    file = world.root / "page.html"
    world.run("eval", "run", "--agent", "claude-code", "--fixed", "--trials", 1, "--html", file, code=1)
    with opened(browser, file) as tab:
        tab.locator("#rows summary").click()
        side, other = tab.locator(".side").first, tab.locator(".side").last
        expect(tab.locator("h4:text('Prompt') + pre")).to_contain_text("Chart it. " * 500 + "In teal.")
        expect(side.locator(".marks pre")).to_contain_text("499\n500\n501")
        expect(side.locator(".timeline code")).to_contain_text(script)
        expect(side.locator(".files img")).to_have_js_property("naturalWidth", 240)
        assert side.locator(".files").bounding_box()["y"] == other.locator(".files").bounding_box()["y"]
        expect(side.frame_locator("[title='notes.md']").locator("td")).to_have_text("1")
        expect(side.locator("[title='dist/index.html']")).to_have_attribute("sandbox", "")
        frame = side.frame_locator("[title='dist/index.html']")
        expect(frame.locator("h1")).to_have_css("color", "rgb(255, 0, 0)")
        expect(frame.locator("img")).to_have_js_property("naturalWidth", 240)
        expect(frame.locator("script, link, [href]")).to_have_count(0)
        with tab.expect_download() as saved:
            side.locator("[download='index.html']").click()
        assert saved.value.path().read_text() == site


def test_a_page_that_an_agent_made_opens_no_connection(tmp_path, browser):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        site = f"""<link rel=preconnect href={url}><link rel=stylesheet href={url}><img src={url} srcset={url}>
            <style>@import "{url}"; p {{ background: url({url}) }}</style><video src={url}></video>
            <iframe src={url}></iframe><meta http-equiv=refresh content="0;{url}"><script src={url}></script>
            <p onclick="this.remove()"><a href={url}>Sales</a></p><form action={url}><button>Send</button></form>"""
        made = FileView(name="a.html", change="added", diff="", data=site.encode())
        side = Side(arm="with", status="pass", label="pass", files=[made])
        row = Row(id="row", case="one", note="", scopes=(), filters=(), sides=[side])
        page = bare_skill_page(made_up([planned()], {"guide": {"with": 1, "without": 0}})[-1])
        (tmp_path / "page.html").write_text(render(page._replace(rows=[row])))
        with browser.new_page() as tab:  # The browser logs what it refuses, which `opened` would not accept.
            tab.goto((tmp_path / "page.html").as_uri() + "#row")
            for text in ("Sales", "Send", "Sales"):
                tab.frame_locator("iframe").get_by_text(text).click()
        assert select.select([server], [], [], 0)[0] == []


def test_a_regression_plots_the_figure_that_tripped_and_marks_the_case(world, browser):
    edited = planned(cases=("a", "b"), rounds=6, gate="regression", arms=("with", "without", "base"), base_version="b")
    suite_run, plan, trials, _ = made_up([edited], {"guide": {"with": 1, "without": 0, "base": 1}})
    trials = [replace(t, score=0.95, passed=False) if (t.case, t.arm) == ("b", "with") else t for t in trials]
    store(world.state, suite_run, plan, trials, build_report(suite_run, plan, trials, {}))
    with opened(browser, Path(world.run("eval", "report", "last", code=0).stdout.strip())) as tab:
        expect(tab.locator(".reason")).to_contain_text("pass rate fell")
        expect(tab.locator("#result-1 h2").first).to_have_text("Change in pass rate by case")
        expect(tab.locator(".forest").first.locator(".fell th")).to_have_text(["b", "These cases"])
        tab.locator("#rows summary").first.click()
        expect(tab.locator(".side h3")).to_have_text(["with fail 0.95", "base pass", "without fail"])


def test_a_run_that_ended_in_errors_shows_them_and_no_estimate(world, browser):
    world.case()
    world.agent("print('out of luck', file=sys.stderr); sys.exit(3)")
    world.run("eval", "run", "--fixed", "--trials", 1, code=3)
    file = Path(world.run("eval", "report", "last", code=0).stdout.strip())
    assert file.parent == world.repo
    with opened(browser, file) as tab:
        expect(tab.locator("h1")).to_have_text("partial guide on mine")
        expect(tab.locator(".tiles dt")).to_have_text(["Agent runs"])
        tab.get_by_label("Errors").check()
        tab.locator("#rows summary").click()
        expect(tab.locator(".side").first).to_contain_text("Attempt 1")
        expect(tab.locator("h4:text('Standard error') + pre").first).to_have_text("out of luck")


def test_cases_that_only_test_triggering_are_plotted_apart(world, browser):
    world.agent("finish('right' if has_skill and load() else 'wrong')")
    queries = [{"query": "Fix it.", "should_trigger": True}, {"query": "Sing.", "should_trigger": False}]
    world.skill(files={"evals/trigger_eval.json": json.dumps(queries)})
    file = world.root / "page.html"
    for headings in (["Triggering"], ["Delta by case", "Triggering", "Spend by arm", "History"]):
        world.run("eval", "run", "--fixed", "--trials", 1, "--html", file, code=1)
        with opened(browser, file) as tab:
            expect(tab.locator("#result-1 h2")).to_have_text(headings)
            assert sorted(tab.locator("h2:text('Triggering') + p + table b").all_text_contents()) == ["0%", "100%"]
            expect(tab.locator(".chip.none")).to_have_count(0)
        world.case()


def test_both_gates_and_the_history_are_plotted_to_scale(world, browser):
    chances = {"guide": {"with": 1, "without": 0}, "edited": {"with": 0, "base": 1}, "other": {"with": 0, "without": 0}}
    edited = planned("edited", gate="regression", arms=("with", "base"), base_version="b" * 40)
    first = store(world.state, *made_up([planned(), planned("other"), planned(target="another")], chances))
    report = store(world.state, *made_up([planned(), edited], chances))
    store(world.state, *made_up([planned()], chances))  # Later, so not in its history.
    file = Path(world.json("eval", "report", report.suite_run_id[:8], "--html", "page.html")["files"]["html"])

    def centre(element):
        box = element.bounding_box()
        return pytest.approx(box["x"] + box["width"] / 2, abs=1.5)

    with opened(browser, file, viewport={"width": 360, "height": 700}, color_scheme="dark") as tab:
        expect(tab.locator(".verdict")).to_contain_text("Failed: edited on mine")
        assert tab.locator("#overview tbody .plot").first.bounding_box()["width"] > 300
        expect(tab.locator("#result-1 .key")).to_have_text("max_regression -0.10")
        for panel, tick in (("#result-2", "+1.00"), ("#result-1", "-1.00")):
            plot = tab.locator(f"{panel} .forest").first
            assert centre(plot.locator("circle")) == centre(plot.locator(f"text:text-is('{tick}')")).expected
        history = tab.locator("#result-2 .forest").last.locator("tbody small")
        assert [note.rpartition(", ")[2] for note in history.all_text_contents()] == [
            "this run",
            f"run {first.suite_run_id[:8]}",
        ]
        tab.locator("#rows summary").first.click()
        expect(tab.locator(".side")).to_have_count(2)
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 22)"


def test_a_bad_file_name_is_refused_before_any_run(world):
    world.case()
    world.agent()
    assert "is a folder" in world.run("eval", "run", "--junit", "skills", code=2).stderr
    assert world.json("runs")["runs"] == []
    assert "nothing is recorded" in world.run("eval", "report", "last", code=2).stderr


def test_a_plain_suite_shows_its_regressions_in_every_form(world, browser):
    def run(script, *options, code):
        cases = [
            {"id": "stays", "input": "a", "expected": "a", "tags": ["short"]},
            {"id": "<b>breaks|@all", "input": MARKUP, "expected": "</script>", "tags": ["long"]},
        ]
        grader = {"grader": {"type": "contains"}, "retries": 0}
        suite = {"suite": "echo", "target": {"command": ["sh", "-c", script]}, "defaults": grader, "cases": cases}
        (world.repo / "suite.yaml").write_text(json.dumps(suite))
        world.run("suite", "run", "suite.yaml", *options, code=code)

    run("cat", code=0)
    world.run("suite", "baseline", "suite.yaml", code=0)
    run("tr -d /", "--junit", "junit.xml", "--markdown", "summary.md", code=1)

    tests = ElementTree.parse(world.repo / "junit.xml").iter("testcase")
    assert [(test.get("name")[:5], [part.tag for part in test]) for test in tests] == [
        ("echo ", ["failure"]),
        ("stays", []),
        ("<b>br", ["failure"]),
    ]
    assert "| \\<b\\>breaks\\|@&#8288;all | fail | pass |" in (world.repo / "summary.md").read_text()
    with opened(browser, Path(world.run("eval", "report", "last", code=0).stdout.strip())) as tab:
        expect(tab.locator(".tiles b")).to_have_text(["50.0", "50.0%", "1 regressed"])
        expect(tab.locator(".forest").last.locator(".badge")).to_have_text(["fail", "pass"])
        tab.get_by_role("link", name="tag short").click()
        assert shown_rows(tab) == ["stays "]
        tab.get_by_label("Cases", exact=True).select_option("")
        tab.get_by_role("searchbox").fill("long")
        assert [row[:9] for row in shown_rows(tab)] == ["<b>breaks"]
        tab.get_by_label("Regressions").check()
        tab.locator("#rows > :not([hidden]) summary").click()
        expect(tab.locator("h4:text('Output') + pre")).to_have_text([AS_SHOWN.replace("/", "")] * 13)  # With reruns.


def test_a_plain_suite_of_an_agent_shows_each_repeat_with_its_timeline(world, browser):
    world.agent("emit('tool_call', tool='bash', command='pytest'); finish(prompt)")
    case = {"id": "one", "input": "a", "expected": "a", "repeats": 2, "grader": {"type": "exact_match"}}
    (world.repo / "suite.yaml").write_text(
        json.dumps({"suite": "s", "target": {"eval_target": "mine"}, "cases": [case]})
    )
    world.run("suite", "run", "suite.yaml", "--private", "--html", "page.html", code=0)
    with opened(browser, world.repo / "page.html") as tab:
        tab.locator("#rows summary").click()
        expect(tab.locator(".side h3")).to_have_text(["repeat 1 pass", "repeat 2 pass"])
        expect(tab.locator(".timeline .action")).to_have_text(["verify", "verify"])
