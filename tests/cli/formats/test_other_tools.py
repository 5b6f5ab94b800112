"""Suites that were written for other tools: where they are found, and what their keys become."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cli.formats.javascript import from_javascript
from cli.subjects.skill_folder import find_skill_folders
from cli.subjects.suite_notes import suite_notes
from protocol.errors import InputError
from protocol.files.expressions import count_matches
from protocol.messages.stand_ins import BROKEN_EXPECTATION
from tests.support.world import write_files

CASE = {"prompt": "Oil it.", "assertions": ["It is oiled."]}
SCENARIO = "scenarios:\n- name: one\n  prompt: Oil it.\n  rubric: [It is oiled.]\n"
PLUGIN_CASE = {"prompt.md": "Oil it.", "graders/a.md": "---\ntype: llm\n---\nIt is oiled."}


def skills(root, files, *folders):
    texts = {f"{folder}/SKILL.md": f"---\nname: {folder.split('/')[-1]}\n---\n{folder}" for folder in folders}
    write_files(root, texts | {name: t if isinstance(t, str) else json.dumps(t) for name, t in files.items()})
    return {str(found.folder.relative_to(root)): found for found in find_skill_folders([root])}


def only_case(root, files):
    (case,) = skills(root, files, "oil")["oil"].cases
    return case


def in_folder(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"evals/evals.json": {"skill_name": "oil", "evals": [CASE]}},
        {"evals/evals.json": [CASE | {"skill": "oil"}, CASE | {"skill": "absent"}]},
        {"evals/oil/evals.json": [CASE]},
        {"evals/oil.json": [CASE]},
        {"testing/oil/evals/evals.json": [CASE]},
        {"a/skills/oil/evals/behavior-eval.json": {"evals": [CASE]}},
        {"a/skills/oil/evals/cases.jsonl": CASE},
        {"a/skills/oil/test-cases.json": {"testCases": [{"query": "Oil it.", "expectedBehavior": ["Oiled."]}]}},
        {"tests/a/oil/eval.yaml": SCENARIO},
        {"evals/wax.eval.yaml": {"tags": {"skill": "oil"}, "stimuli": [{"prompt": "Oil it.", "rubric": ["Oiled."]}]}},
        {"tests/evals/oil.eval.yaml": {"quality_evals": [CASE]}},
        {"evals/tests/oil.yaml": [{"vars": {"prompt": "Oil it."}, "assert": [{"type": "regex", "value": "x"}]}]},
        in_folder("evals/oil/one", PLUGIN_CASE),
        {"a/.claude-plugin/plugin.json": {"experimental": {"evals": "qa"}}, **in_folder("a/qa/one", PLUGIN_CASE)},
    ],
)
def test_a_suite_goes_to_its_own_skill_and_to_no_arm(tmp_path, files):
    found = skills(tmp_path, files, "a/skills/oil", "b/skills/wax")
    assert [case.prompt for case in found["a/skills/oil"].cases] == ["Oil it."]
    assert (list(found["a/skills/oil"].skill.files), found["b/skills/wax"].cases) == (["SKILL.md"], [])


def test_of_two_skills_with_one_name_the_nearer_gets_the_suite(tmp_path):
    found = skills(tmp_path, {"tests/b/oil/eval.yaml": SCENARIO}, "a/oil", "b/oil")
    assert (len(found["a/oil"].cases), len(found["b/oil"].cases)) == (0, 1)


def test_examples_inputs_and_results_are_not_suites(tmp_path):
    results = {"results": [{"query": "Oil it.", "should_trigger": True, "trigger_rate": 1}]}
    files = {"oil/assets/evals.json": [CASE], "oil/evals/files/evals.json": [CASE], "oil/evals/baseline.json": results}
    (found,) = skills(tmp_path, files, "oil").values()
    assert (found.cases, found.suite.unread, "assets/evals.json" in found.skill.files) == ([], [], True)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("evals/oil/triggers.py", "SAMPLES = []", "does not read the format of evals/oil/triggers.py"),
        ("oil/evals/cases.csv", "prompt,expected", "does not read the format of oil/evals/cases.csv"),
        ("oil/evals/one/prompt.md", "Oil it.", "does not read the format of oil/evals/one/prompt.md"),
        ("evals/evals.json", [CASE], "Give --cases to run a suite that names no skill here: evals/evals.json"),
    ],
)
def test_a_suite_that_does_not_run_is_named(tmp_path, name, text, said):
    assert said in skills(tmp_path, {name: text}, "oil", "wax")["oil"].suite.why_no_case()


def test_cases_that_a_second_file_repeats_run_once_and_that_file_is_not_called_unread(tmp_path):
    files = {"oil/evals/evals.json": [CASE], "oil/evals/evals-full.json": [CASE]}
    (found,) = skills(tmp_path, files, "oil").values()
    assert (len(found.cases), found.suite.unread) == (1, [])


def test_a_broken_file_that_is_named_as_a_suite_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"behavior-eval.json: not valid JSON"):
        only_case(tmp_path, {"oil/evals/behavior-eval.json": json.dumps([CASE])[:-1]})


def test_each_key_of_a_json_case_is_honoured_or_named(tmp_path):
    keys = {
        "forbidden_behaviors": ["Uses water"],
        "must_not": ["Load the wax skill"],
        "required_output_sections": ["Risks"],
        "expected_script": "scripts/oil.py",
        "project_path": "evals/shed",
        "state_fixture": "evals/state.json",
        "files": ["SKILL.md", {"path": "a/b.txt", "content": "b"}],
        "expected_exit_code": 0,
        "persona": "A smith",
    }
    files = {"evals.json": {"owner": "Ann", "evals": [CASE | keys]}, "shed/hinge.txt": "", "state.json": "{}"}
    case = only_case(tmp_path, in_folder("oil/evals", files) | {"oil/scripts/oil.py": ""})
    kinds = [(grader.type, grader.counts()) for grader in case.graders]
    assert kinds == [("judge", True), ("judge", True), ("tool_used", False), ("judge", True), ("tool_used", False)]
    assert "forbidden" in case.graders[1].rubric
    assert sorted(case.scaffold) == ["a/b.txt", "hinge.txt", "state.json"]
    assert [what.split("`")[1] for what in case.not_applied] == ["files", "expected_exit_code", "persona", "owner"]
    assert case.left_out == 1 / 4


def test_a_scenario_keeps_the_meaning_that_it_has_in_its_own_tool(tmp_path):
    more = """\
  timeout: 120
  expect_activation: false
  expect_tools: [bash]
  setup:
    copy_test_files: true
    files: [{path: in/a.txt, content: "1.10"}, {path: b.txt, source: ../tests/oil/beside.txt}]
    commands: [make]
  assertions:
  - {type: output_not_contains, value: no}
  - {type: output_matches, pattern: 'a(?!b)'}
  - {type: file_contains, path: '**/*.csproj', value: a.b}
  - {type: exit_success}
  - {type: run_command_and_assert, command_to_run: make}
"""
    case = only_case(tmp_path, {"tests/oil/eval.yaml": SCENARIO + more, "tests/oil/beside.txt": "b"})
    absent, matches, in_file = case.graders[:3]
    assert (absent.expected, absent.negate, absent.ignore_case, matches.pattern) == ("no", True, True, "(?i)a(?!b)")
    assert (in_file.path, in_file.pattern) == ("**/*.csproj", r"a\.b")
    files = {name: file.data for name, file in case.scaffold.items()}
    assert files == {"beside.txt": b"b", "b.txt": b"b", "in/a.txt": b"1.10"}
    assert (case.timeout_seconds, case.should_trigger, case.left_out) == (120, False, 1 / 7)


def test_a_plugin_case_names_what_it_cannot_have_and_its_mocks_answer(tmp_path):
    files = {
        "one/prompt.md": "---\nmodel: big\nruns: 2\nenv: {EVAL_X: y}\n---\nOil it.",
        "one/graders/a.md": "---\ntype: regex\n---\noiled",
        "one/graders/b.md": "---\ntype: tool_used\ntool: Skill\ninput_match: oil\n---\n",
        "one/mocks/shop/buy.md": "---\nexpect: {what.name: /^o/i, n: 2}\n---\n{{input.what}} {{file:f/{input.n}}}",
        "mocks/shop/buy.md": "Overridden.",
        "mocks/shop/f/2": "two",
        "mocks/shop/ask.md": "---\ntype: agent\n---\nBe a shop.",
    }
    (found,) = skills(tmp_path, in_folder("oil/evals", files), "oil").values()
    (case,) = found.cases
    assert (case.trials, case.env, case.should_trigger) == (2, {"EVAL_X": "y"}, True)
    (note,) = suite_notes(found.suite, found.cases)
    assert all(word in note for word in ("`model`", "ask.md"))
    shop = case.stand_ins["shop"]
    assert shop.call("buy", {"what": {"name": "Oil"}, "n": 2}) == ('{"name":"Oil"} two', False)
    assert BROKEN_EXPECTATION in shop.call("buy", {"what": {"name": "wax"}, "n": 2})[0]


@pytest.mark.parametrize(
    ("pattern", "flags", "text", "count"),
    [
        ("a$", "", "a\n", 0),
        ("A$", "mi", "a\na", 2),
        (r"[$]\$", "", "$$", 1),
        ("a[^]b", "", "a\nb", 1),
        (r"(?<x>a)\k<x>", "", "aa", 1),
        (r"\bok\b", "", "好ok好", 1),
        (r"[\w[]", "", "é[", 1),
        (r"\u{1F600}", "u", "😀", 1),
    ],
)
def test_a_javascript_pattern_keeps_its_meaning(pattern, flags, text, count):
    assert count_matches(from_javascript(pattern, flags), text) == count


KEYS = """prompt assertions type value path files content source setup rubric vars assert env fixture weight pattern
must_not expected_script should_trigger timeout graders execution context tool input_match before target min
environment config options metadata turns constraints threshold src dest""".split()
WORDS = "regex tool_used tool_order llm file_exists file_contains contains ( .. / a.txt 0 -1 true".split()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", " ", *WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3), st.integers(0, 5))
def test_any_table_is_read_or_refused_by_name(tmp_path_factory, keys, shape):
    name, document = [
        ("evals.json", [CASE | keys]),
        ("eval.yaml", {"scenarios": [{"prompt": "Oil it.", "rubric": "Oiled."} | keys]}),
        ("one/case.yaml", {"execution": {"prompt": "Oil it."}, "graders": [{"type": "regex", "pattern": "a"} | keys]}),
        ("eval.yaml", {"stimuli": [{"prompt": "Oil it.", "graders": [{"type": "completed"}]} | keys]}),
        ("promptfooconfig.yaml", {"tests": [{"vars": {"prompt": "Oil it."}, "assert": [{"type": "is-json"}]} | keys]}),
        ("tests.yaml", [{"vars": {"prompt": "Oil it."}, "assert": [{"type": "regex", "value": "a"} | keys]}]),
    ][shape]
    (found,) = skills(tmp_path_factory.mktemp("any"), {f"oil/evals/{name}": document}, "oil").values()
    try:
        said = [str(case.source) for case in found.cases] or [str(path) for path in found.suite.unread]
    except InputError as error:
        said = [str(error)]
    assert all(name in text for text in said)
    assert said


@pytest.mark.parametrize(
    ("grader", "is_scored"),
    [
        ({"type": "tool_order", "before": "Skill", "after": "Write"}, False),
        ({"type": "tool_order", "before": "Read", "after": {"tool": "Skill"}, "arm": "both"}, False),
        ({"type": "tool_order", "before": {"tool": "Read", "input_match": r"SKILL\.md"}, "after": "Write"}, False),
        ({"type": "tool_used", "tool": "Skill", "arm": "both"}, False),
        ({"type": "tool_used", "tool": "Read", "input_match": r"references/grades\.md"}, False),
        ({"type": "tool_used", "tool": "Bash", "input_match": r"\bsquirt\.py"}, False),
        ({"type": "regex", "target": "trace", "pattern": r'"name":\s*"Skill"'}, False),
        ({"type": "regex", "target": "trace", "pattern": r"skills/oil"}, False),
        ({"type": "regex", "target": "trace", "pattern": "oil"}, True),
        ({"type": "regex", "pattern": r"SKILL\.md"}, True),
        ({"type": "tool_used", "tool": "Write", "input_match": r"SKILL\.md"}, True),
        ({"type": "tool_used", "tool": "Bash", "input_match": r"hinge\.py"}, True),
        ({"type": "tool_order", "before": "Read", "after": "Write"}, True),
    ],
)
def test_a_check_that_only_the_with_arm_could_pass_is_not_scored(tmp_path, grader, is_scored):
    graders = [{"type": "regex", "pattern": "done"}, grader]
    files = {"evals/one/case.yaml": {"execution": {"prompt": "Run hinge.py."}, "graders": graders}}
    files |= dict.fromkeys(["references/grades.md", "scripts/squirt.py", "scripts/hinge.py"], "x")
    case = only_case(tmp_path, in_folder("oil", files))
    assert sum(each.counts() for each in case.graders) == 1 + is_scored
    assert bool(case.not_applied) == ("arm" in grader)


def test_a_report_shows_a_sentence_as_its_author_wrote_it(tmp_path):
    written = CASE | {"assertions": ["It is oiled as the skill says."], "expected_output": "A quiet hinge."}
    (grader,) = only_case(tmp_path, {"oil/evals/evals.json": [written]}).graders
    assert grader.asks() == "It is oiled as the skill says." and "A quiet hinge." in grader.rubric


@pytest.mark.parametrize(
    ("sentence", "is_scored"),
    [
        ("Used the bundled scripts/squirt.py", False),
        ("The agent runs `python3 squirt.py --all` on the hinge.", False),
        ("Runs squirt.py or does the same by hand.", True),
        ("Doesn't run squirt.py twice.", True),
        ("Runs test_squirt.py.", True),
        ("The report says what squirt.py does.", True),
    ],
)
def test_a_sentence_that_needs_the_skills_own_script_is_not_scored(tmp_path, sentence, is_scored):
    written = {"prompt": "Oil it.", "assertions": [sentence], "expected_output": "A quiet hinge."}
    case = only_case(tmp_path, {"oil/evals/evals.json": [written], "oil/scripts/squirt.py": ""})
    assert [grader.counts() for grader in case.graders] == ([True] if is_scored else [False, True])
