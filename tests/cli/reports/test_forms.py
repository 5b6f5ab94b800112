"""Every kind of result says the same in the terminal, HTML, Markdown and JUnit."""

import html
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from cli.editing.history import Version
from cli.editing.history_report import history_of, history_page
from cli.editing.rounds import CheckChange
from cli.editing.try_report import TryReport, try_summary
from cli.improving.report import Improvement, Proved, TriedEdit, improvement_summary
from cli.reports.junit import summary_junit
from cli.reports.markdown import markdown
from cli.reports.page.model import plain_page
from cli.reports.page.render import render
from cli.reports.page.skill_page import bare_skill_page
from cli.reports.page.suite_page import bare_suite_page
from cli.reports.summary import show_summary
from cli.skills.advice import Audited
from cli.skills.audit_report import audit_of, audit_page
from cli.verdicts.plan import Contender, PlannedCase
from cli.verdicts.report import build_report
from cli.verdicts.rule import Rule
from protocol.records import Grade
from protocol.reports.skills import CheckCount, Unmeasured
from tests.cli.verdicts.test_suite_verdict import case, decide
from tests.support.stored_runs import made_up, planned, played

RUN = {"suite_run_id": "abc", "started_at": 0.0, "skill": "guide", "target": "mine"}
CASES = ("a", "b", "c", "d")
CHANGE = {"gate": "regression", "arms": ("with", "base"), "base_version": "b"}


def verdict():
    return made_up([planned(model="small-1")], {"guide": {"with": 1, "without": 0}})


def unscored_check():
    checked = PlannedCase(name="one", version="1", inputs="1", checks=("it runs", "it is short"))
    run, plan, trials, _ = made_up([replace(planned(), cases=(checked,))], {"guide": {"with": 1, "without": 0}})
    trials = [replace(t, graders=(*t.graders, Grade(type="regex", passed=True, counted=False))) for t in trials]
    return run, plan, trials, build_report(run, plan, trials, {})


def harmless_change():
    return played([planned(cases=CASES, rule=Rule(cases=4, trials=1, max_trials=20), **CHANGE)], lambda *_: True)


def mixed_change():
    """It fixes two cases and breaks one, beside a change that passes."""

    def passes(plan, case, arm, _):
        return plan.skill == "other" or case not in ("c" if arm == "with" else "ab")

    return played([planned(name, CASES, rounds=8, **CHANGE) for name in ("other", "guide")], passes)


def broken_case():
    plan = planned(cases=CASES, rule=Rule(cases=4, trials=1, max_trials=20), **CHANGE)
    return played([plan], lambda _, case, arm, turn: (case, arm) != ("c", "with"))


def many():
    plans = [planned(f"skill-{n}", target=target) for n in range(30) for target in ("mine", "yours")]
    return played(plans, lambda p, case, arm, _: (arm == "with") != ((p.skill, p.target) == ("skill-7", "yours")))


def compared(*labels, **arms):
    every = [Contender(label=n, arm=arms.get(n, n), repo="repo", skill="guide", version=n) for n in ("old", *labels)]
    names = tuple(dict.fromkeys(each.arm for each in every))
    plan = planned(cases=CASES, rounds=8, gate="comparison", arms=names, contenders=tuple(every))
    return played([plan], lambda _, case, arm, turn: arm != "short", labels=("old", *labels))


def sections():
    whole = Contender(label="guide", arm="guide", repo="repo", skill="guide", version="1")
    sizes = {"Rounding": 25, "History": 300, "Tone": 40}
    cuts = [replace(whole, label=f"without {n}", arm=f"without {n}", section=n, section_tokens=sizes[n]) for n in sizes]
    every = {"arms": tuple(each.arm for each in (whole, *cuts)), "contenders": (whole, *cuts)}
    plan = planned(cases=CASES, rule=Rule(cases=4, trials=1, max_trials=20), gate="regression", **every)
    return played([plan], lambda _, case, arm, turn: arm != "without Rounding", labels=("guide",), sections=True)


def triggers():
    prompts = {f"yes-{n}": f"Split bill {n}." for n in range(9)} | {"no-0": "Split this log.", "no-1": "Sing."}
    cases = tuple(
        PlannedCase(name=name, version="1", inputs="1", prompt=prompt, scored=False, should_trigger="yes" in name)
        for name, prompt in prompts.items()
    )
    plan = replace(planned(), cases=cases, rule=Rule(cases=1, trials=1, max_trials=1, fixed=True))
    run, plan, trials, _ = played([plan], lambda _, case, arm, turn: case not in ("yes-3", "no-0"))
    trials = [replace(t, skill_loaded=t.passed == ("yes" in t.case)) for t in trials]
    return run, plan, trials, build_report(run, plan, trials, {})


def of(make, *labels, **arms):
    return lambda: bare_skill_page(make(*labels, **arms)[-1])


def unloadable():
    lost = (Unmeasured(skill="torn", reason="no SKILL.md", is_broken=True),)
    run, plan, trials, _ = verdict()
    return bare_skill_page(build_report(run, replace(plan, unmeasured=lost), trials, {}))


def tried():
    counts = {"before": CheckCount(passed=0, trials=5), "now": CheckCount(passed=5, trials=5)}
    check, rest = CheckChange(case="a", check="it runs", **counts), {"not_run": ["b"], "notes": [], "stopped": None}
    report = TryReport(
        **RUN, **rest, skill_version="1", note="", runs=5, cost_usd=1, moved=[check.move], checks=[check]
    )
    return plain_page(try_summary(report))


def history():
    unknown = dict.fromkeys(("commit", "note", "model", "load_rate", "tokens", "verdict", "cost_usd"))
    known = {"started_at": 0, "adapter": "pi", "score": 0.5, "cases": 2, "trials": 4, "known_cost_usd": 1}
    return history_page(history_of("guide", "v2", [Version(skill_version="v1", **unknown, **known)]), 0)


def improvement():
    edit = TriedEdit(case="a", skill_version="2", reason="It lacked the rule.", dropped=None)
    proof = Proved(cases=["a"], pairs=6, original=0, edited=1, interval=(0.5, 1))
    found = {"verdict": "better", "reason": "the patch helps", "stopped": False, "patch": "-Round up.\n+Round down.\n"}
    return plain_page(improvement_summary(Improvement(**RUN, **found, goal="score", edits=[edit], proof=proof)))


def audit():
    row = Audited(skill="guide", advice="retire", reason="a lift is ruled out", repo="repo", folder="guide")
    return audit_page(audit_of([row], 0, ()), 0)


# How each is made, the word at its top, its first plot, and what every form must say.
KINDS = {
    "verdict": (of(verdict), "pass", "Delta by case", ["UTC, with jsonl 1.2.3 and the model small-1"]),
    "unscored check": (of(unscored_check), "pass", "Delta by case", ["it is short (not scored)"]),
    "unloadable skill": (unloadable, "inconclusive", "Delta by case", ["torn could not be loaded"]),
    "harmless change": (of(harmless_change), "pass", "Score by case", ["could show a fall: here in 0 of 4 cases"]),
    "broken case": (of(broken_case), "fail", "Change in mean score by case", ["0.00 with this version, and 1.00 at"]),
    "mixed change": (of(mixed_change), "fail", "All results", ["Failed: guide on mine", "-1.00 in c"]),
    "many skills": (of(many), "fail", "Delta by case", ["Failed: skill-7 on yours."]),
    "worse draft": (of(compared, "short"), "worse", "Delta by case", ["lowers the mean score by 1.00"]),
    "equal draft": (of(compared, "copy", copy="old"), "no large difference", None, ["copy against old", "same files"]),
    "drafts": (
        of(compared, "short", "long", "copy", copy="old"),
        "done",
        "All results",
        ["No large difference: long, copy.", "Worse: short."],
    ),
    "sections": (
        of(sections),
        "done",
        "All results",
        ["Carries the lift: Rounding (~25 tokens)", "save up to about 340 tokens", "stand in for each other"],
    ),
    "trigger set": (of(triggers), "pass", "Triggering", ['Missed in yes-3: "Split bill 3."', "Split this log."]),
    "plain suite": (lambda: bare_suite_page(decide(case(False, gate=True))), "fail", "Gates by slice", ["1 violation"]),
    "try": (tried, "done", None, ["rose from 0/5 to 5/5"]),
    "history": (history, "done", "Score by version", ["which has not been run"]),
    "improvement": (improvement, "better", None, ["100% pass with the patch", "+Round down."]),
    "audit": (audit, "done", None, ["To retire: guide."]),
}


def words(markup):
    text = html.unescape(re.sub(r"(?s)<(style|script).*?</\1>|<[^>]*>", " ", markup))
    return " ".join(text.replace("\u2060", "").lower().split())


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_says_the_same(kind, capsys):
    make, word, plot, facts = KINDS[kind]
    page = make()
    show_summary(summary := page.summary)
    xml = ElementTree.fromstring(summary_junit(summary))
    forms = {
        "terminal": html.escape(capsys.readouterr().out),
        "html": render(page),
        "markdown": MarkdownIt("commonmark").enable("table").render(markdown(summary)),
        "junit": html.escape(" ".join([*xml.itertext(), *(test.get("name") for test in xml.iter("testcase"))])),
    }
    said = [*facts, *summary.closing]
    for part in summary.parts:
        said += [part.word, part.title, part.reason, *part.findings, *part.lines, *(text for _, text in part.figures)]
        said += [cell for grid in part.tables for row in grid.rows for cell in row if len(cell) <= 100]
    for form, content in forms.items():
        shown = words(content)
        assert [text for text in said if words(html.escape(text)) not in shown] == [], form
    tops = (forms["terminal"], re.search("<h1>(.*)", forms["html"])[1], forms["markdown"].split(" ", 1)[1])
    assert [words(top)[: len(word)] for top in tops] == [word] * 3
    assert (xml.get("failures") != "0") == (word in ("fail", "worse", "inconclusive") or kind == "drafts")
    plots = re.findall(
        r'(?s)<h\d>([^<]*)</h\d>\s*<p class="caption">(?:(?!<h\d).)*?<table class="forest"', forms["html"]
    )
    assert next(iter(plots), None) == plot


def test_the_overview_plots_the_case_that_broke_and_the_tiles_subtract():
    page = of(mixed_change)()
    assert [(row.verdict, row.value, row.fell) for row in page.overview.rows] == [
        ("fail", -1, True),
        ("pass", 0, False),
    ]
    assert [tile.value for tile in page.panels[0].tiles[:3]] == ["-1.00", "0.00", "1.00"]


def test_of_many_results_only_the_failed_one_is_open():
    assert re.findall(r'(?s)" open>.*?</span> (.*?)</h2>', render(of(many)())) == ["skill-7 on yours"]
    assert len(of(many)().overview.rows) == 10
