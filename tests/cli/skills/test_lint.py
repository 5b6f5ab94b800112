import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli.main import main
from cli.skills.rules import breaches
from protocol.skills import SECTIONS
from tests.support.library import skill_text
from tests.support.world import write_files

CASE = 'prompt = "Do it."\n\n[[grader]]\ntype = "final_regex"\npattern = "done"\n'
DISTILLED = {
    "level": "atomic",
    "status": "active",
    "task_family": "recovery",
    "action": "retry",
    "target": "network",
    "purpose_key": "recovery-retry-network",
    "tags": ["http"],
    "symptoms": ["connection reset"],
    "applies_to": ["*.go"],
    "provenance": {"repos": 1},
}
BODY = "".join(f"## {title}\nText.\n" for title in SECTIONS)


@pytest.fixture
def lint(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(files):
        write_files(tmp_path, files)
        code = main(["skills", "lint", "--json"])
        problems = json.loads(capsys.readouterr().out)["problems"]
        assert code == any(problem["level"] == "error" for problem in problems)
        return [(problem["file"], problem["line"], problem["rule"], problem["level"]) for problem in problems]

    return run


@pytest.mark.parametrize(
    ("front", "expected"),
    [
        ("name: guide\ndescription: |\n  Two\n  lines: fine\nmetadata:\n  tags: a, b\nallowed-tools: [Read]", []),
        ("name: guide\ndescription: Core rule: keep it short", [(3, "yaml", "error")]),
        ('name: guide\ndescription: "unclosed\nlicense: MIT', [(3, "yaml", "error")]),
        ("name: guide\ndescription: One\ndescription: Two", [(4, "yaml", "error")]),
        ("description: Fine\nname: My Guide", [(3, "name", "error"), (3, "name-folder", "error")]),
        ("name: guide", [(1, "description", "error")]),
        (f"name: guide\ndescription: {'x' * 1024}", []),
        (f"name: guide\ndescription: {'x' * 1025}", [(3, "description-length", "error")]),
        ("name: guide\ndescription: [a, b]", [(3, "schema", "error")]),
        ("name: guide\ndescription: Fine\nsymptoms:\n  - error: no space", [(4, "schema", "error")]),
        ("name: guide\nDescription: Fine", [(3, "key", "error")]),
        ("name: guide\ndescription: Fine\nversion: 2", [(4, "key", "warning")]),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_front_matter(lint, front, expected, newline):
    text = f"---\n{front}\n---\nThe steps.\n".replace("\n", newline)
    found = lint({"guide/SKILL.md": text, "guide/evals/one/case.toml": CASE})
    assert found == [("guide/SKILL.md", *problem) for problem in expected]


def test_one_bad_file_stops_no_other(lint, tmp_path):
    write_files(tmp_path, {"skills/bare/SKILL.md": "Only a body.\n"})
    (tmp_path / "skills" / "lost").symlink_to("../nowhere")
    assert lint({"skills/latin/SKILL.md": b"caf\xe9", "skills/lower/skill.md": skill_text("lower", "Fine")}) == [
        ("skills/lost", 1, "link", "error"),
        ("skills/bare/SKILL.md", 1, "front-matter", "error"),
        ("skills/bare/SKILL.md", 1, "no-case", "warning"),
        ("skills/latin/SKILL.md", 1, "unreadable", "error"),
        ("skills/lower/skill.md", 1, "file-name", "error"),
        ("skills/lower/skill.md", 1, "no-case", "warning"),
    ]


def test_a_distilled_skill_is_held_to_more(lint):
    files = {"a/SKILL.md": skill_text("a", "Fine", BODY, **DISTILLED), "a/evals/one/case.toml": CASE}
    assert lint(files) == []
    assert lint({"old/SKILL.md": skill_text("old", "Fine", BODY, **DISTILLED | {"status": "retired"})}) == []

    fields = {key: value for key, value in DISTILLED.items() if key != "tags"} | {"action": "retries"}
    found = lint({"b/SKILL.md": skill_text("b", "x" * 301, BODY.replace("## Do not", "## Notes"), **fields)})

    assert {(file, level) for file, _, _, level in found} == {("b/SKILL.md", "error")}
    rules = ["schema", "no-case", "description-length", "vocabulary", "purpose-key", "section"]
    assert [rule for _, _, rule, _ in found] == rules


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("one/case.toml", f"{CASE}\n[[grader]]\ntype = 'final_regex'\npatern = 'x'\n", 9),
        ("one/case.toml", CASE.replace("[[grader]]", "[[graders]]"), 3),
        ("one/case.toml", f"trials = 5\nmax_turns =\n{CASE}", 2),
        ("evals.json", '[\n{"prompt": "Do it.",}\n]', 2),
    ],
)
def test_a_bad_suite_is_named_by_file_and_line(lint, name, text, line):
    found = lint({"guide/SKILL.md": skill_text("guide", "Fine"), f"guide/evals/{name}": text})
    assert found == [(f"guide/evals/{name}", line, "case", "error")]


PIECES = [
    "name: ",
    "description:",
    "provenance:",
    "metadata:",
    "tags:",
    "\n",
    "  ",
    "- ",
    "[",
    "{",
    "?",
    "&a",
    "*a",
    '"',
]


@given(st.lists(st.sampled_from([*PIECES, "\\U00110000"]) | st.text(max_size=3), max_size=12).map("".join))
def test_any_front_matter_gives_lines_of_the_file(front):
    text = f"---\n{front}\n---\nBody\n"
    found = list(breaches(text, "no-such-name"))
    assert found
    assert all(1 <= breach.line <= len(text.splitlines()) for breach in found)


def test_each_todo_of_an_outline_is_an_error_and_a_skill_about_todos_is_not():
    def todos(description="Clear TODO comments", body=BODY, **fields):
        text = skill_text("a", description, body, **DISTILLED | fields)
        found = [breach for breach in breaches(text, "a") if (breach.rule, breach.level) == ("todo", "error")]
        return [text.splitlines()[breach.line - 1] for breach in found]

    assert todos(applies_to=["TODO"], tags=["a", "TODO"]) == ["tags:", "applies_to:"]
    assert len(todos("TODO what it does, and when to use it")) == 1
    assert todos(body=f"{BODY}TODO\n1. TODO: more\n") == ["TODO", "1. TODO: more"]
    assert todos(body=f"{BODY}TODO comments go stale.\n```\nTODO: name\n```\n") == []
