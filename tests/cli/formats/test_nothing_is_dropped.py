"""Whatever a suite holds is run as its author meant it, or is named."""

import json
import re

import pytest

from cli.formats.harbor import load_task
from cli.subjects.finding import Found
from cli.subjects.skill_folder import find_skill_folders
from cli.subjects.suite_notes import notes_before_spending, suite_notes
from cli.verdicts.plan import Options, SkillPlan
from cli.verdicts.report import build_report
from protocol.errors import InputError
from protocol.files.decoding import MAX_TEXT_BYTES
from protocol.records import SuiteRun
from tests.cli.formats.test_other_tools import CASE, PLUGIN_CASE, in_folder, only_case, skills
from tests.support.world import write_files

CHECK = {"type": "contains", "value": "oiled"}
TEST = {"vars": {"q": "Oil it."}, "assert": [CHECK]}
CONFIG = "oil/evals/promptfooconfig.yaml"


def config(*tests, **more):
    return {"prompts": ["{{q}}"], "tests": list(tests), **more}


def read(root, files, *others):
    found = skills(root, files, "oil", *others)["oil"]
    return found.cases, " ".join([*suite_notes(found.suite, found.cases), *notes_before_spending([found.candidate()])])


def test_a_case_may_have_any_keys_in_its_values(tmp_path):
    files = {"evals.json": [CASE], "api.json": [{"prompt": "List.", "expected_output": {"results": [1]}}]}
    assert [case.prompt for case in read(tmp_path, in_folder("oil/evals", files))[0]] == ["Oil it.", "List."]


def test_an_unknown_key_is_named_and_is_no_check(tmp_path):
    case = only_case(tmp_path, {"oil/evals/evals.json": [CASE | {"expected_duration": 5}]})
    assert (case.left_out, case.not_applied) == (0, ("`expected_duration`",))


@pytest.mark.parametrize(
    "sentence",
    [
        "Uses the skill instead of hard-coding the API key",
        "Uses the skill to determine the right tax rate",
        "Uses the skill for the conversion to PDF",
        "Reads the skill (no key is printed)",
        "Runs validate.py and reports exactly 3 broken rows",
        "Runs validate.py, which finds 3 broken rows",
        "Reports 3 broken rows after running validate.py",
    ],
)
def test_the_work_in_a_sentence_is_scored(tmp_path, sentence):
    files = {"oil/evals/evals.json": [CASE | {"assertions": [sentence]}], "oil/scripts/validate.py": ""}
    (grader,) = only_case(tmp_path, files).graders
    assert (grader.counts(), grader.asks()) == (True, sentence)
    assert "Take any part about that as met" in grader.rubric


@pytest.mark.parametrize("sentence", ["Reads SKILL.md first", "Runs validate.py"])
def test_a_sentence_that_is_left_unscored_is_named_and_a_key_scores_it(tmp_path, sentence):
    written = [
        CASE | {"assertions": ["It is oiled.", check]} for check in (sentence, {"text": sentence, "scored": True})
    ]
    cases, said = read(tmp_path, {"oil/evals/evals.json": written, "oil/scripts/validate.py": ""})
    assert [sum(grader.counts() for grader in case.graders) for case in cases] == [1, 2]
    assert f'In 1: "{sentence}"' in said and "`scored: true`" in said


def test_a_prompt_that_should_and_should_not_trigger_is_refused(tmp_path):
    with pytest.raises(InputError, match="have the same prompt"):
        read(tmp_path, {"oil/evals/triggers.json": {"should_trigger": ["Oil it."], "should_not_trigger": ["oil it. "]}})


@pytest.mark.parametrize("chosen", ["cancel-leak-timeout", "7"])
def test_a_case_is_chosen_by_its_name_or_its_id(tmp_path, chosen):
    written = [CASE | {"id": 7, "name": "cancel-leak-timeout"}, CASE | {"id": 8}]
    found = Found()
    found.add_skills(list(skills(tmp_path, {"oil/evals/evals.json": written}, "oil").values()))
    found.choose_cases([chosen])
    assert ([case.name for case in found.subjects[0].cases], found.problems) == (["cancel-leak-timeout"], [])


@pytest.mark.parametrize(("fault", "can_pass"), [("file", False), ("link", False), ("link without a suite", True)])
def test_a_broken_skill_stops_no_other_and_lets_no_run_pass_that_would_have_measured_it(tmp_path, fault, can_pass):
    files = {"oil/evals/evals.json": [CASE], "wax/evals/evals.json": [CASE | {"files": ["absent.csv"]}]}
    skills(tmp_path, dict(list(files.items())[: 1 if can_pass else 2]), "oil", "wax")
    if fault != "file":
        (tmp_path / "wax/SKILL.md").unlink()
        (tmp_path / "wax/SKILL.md").symlink_to("gone.md")
    found = Found()
    found.add_skills(find_skill_folders([tmp_path]))
    assert ([subject.head.folder.name for subject in found.subjects], found.problems) == (["oil"], [])
    plan = SkillPlan(options=Options(), measurements=(), unmeasured=tuple(found.unmeasured), max_cost_usd=1)
    report = build_report(SuiteRun(suite_run_id="", title="", started_at=0), plan, [], {}, None)
    assert (report.verdict == "pass", "wax" in report.reason) == (can_pass, not can_pass)


@pytest.mark.parametrize("suite", ["evals/oil/evals.json", "tests/oil/evals.json"])
def test_a_suite_beside_the_skills_is_found_outside_git(tmp_path, suite):
    skills(tmp_path, {suite: [CASE]}, "skills/oil", "skills/wax")
    (found,) = find_skill_folders([tmp_path / "skills/oil"])
    assert [case.prompt for case in found.cases] == ["Oil it."]


@pytest.mark.parametrize(
    ("front", "said"),
    [
        ("description: Oils.\ndisable-model-invocation: true", "`disable-model-invocation`"),
        ("name: oil", "no `description`"),
        ("description: Use when: it squeaks", "not valid YAML"),
        ("description: Oils.\ndisable-model-invocation: false", "^$"),
    ],
)
def test_front_matter_that_hides_the_skill_is_warned_of(tmp_path, front, said):
    write_files(tmp_path, {"oil/SKILL.md": f"---\n{front}\n---\nOil."})
    assert re.search(
        said, " ".join(notes_before_spending([each.candidate() for each in find_skill_folders([tmp_path / "oil"])]))
    )


def test_a_note_among_a_plugins_graders_is_no_grader(tmp_path):
    case = only_case(tmp_path, in_folder("oil/evals/one", PLUGIN_CASE | {"graders/README.md": "# Graders"}))
    assert (len(case.graders), case.not_applied) == (1, ())


def test_a_harbor_task_with_only_an_image_gets_its_files_without_the_skills(tmp_path):
    files = {
        "task.toml": '[environment]\ndocker_image = "debian"',
        "instruction.md": "Oil it.",
        "tests/test.sh": "true",
    }
    write_files(tmp_path, files | {"environment/data/a.csv": "a", "environment/skills/oil/SKILL.md": "Oil."})
    assert list(load_task(tmp_path).scaffold) == ["data/a.csv"]


@pytest.mark.parametrize(
    ("files", "prompts"),
    [
        (
            {CONFIG: config(TEST, "file://t.csv"), "oil/evals/t.csv": "q,__expected\nA,contains: a\nB,b\n"},
            "Oil it.|A|B",
        ),
        ({CONFIG: config("file://t/*.yaml"), "oil/evals/t/a.yaml": [TEST]}, "Oil it."),
        ({CONFIG: config({"vars": {"q": "A"}}, defaultTest={"assert": [CHECK]})}, "A"),
        (
            {
                CONFIG: config({"vars": {"q": "A"}}, defaultTest="file://d.yaml"),
                "oil/evals/d.yaml": {"assert": [CHECK]},
            },
            "A",
        ),
        ({CONFIG: config(TEST | {"vars": {"q": ["A", "B"]}})}, "A|B"),
        (
            {CONFIG: config(TEST | {"vars": {"q": "file://*.txt"}}), "oil/evals/a.txt": "A\n", "oil/evals/b.txt": "B"},
            "A|B",
        ),
        ({CONFIG: config(TEST | {"assert": [{"type": "g-eval", "value": "It is oiled."}]})}, "Oil it."),
        ({CONFIG: config(TEST | {"vars": {"q": "{{r | upper}}!", "r": "a"}, "options": {"suffix": "?"}})}, "A!?"),
        ({"promptfooconfig.yaml": config(TEST, description="Tests of the oil skill")}, "Oil it."),
        ({"benchmarks/promptfooconfig.yaml": config(TEST | {"metadata": {"skill": "oil"}})}, "Oil it."),
    ],
)
def test_promptfoos_tests_run_wherever_they_are(tmp_path, files, prompts):
    cases, said = read(tmp_path, files)
    assert ("|".join(case.prompt for case in cases), "Not run" in said) == (prompts, False)
    assert all(case.is_scored and not case.left_out for case in cases)


def test_skills_that_share_a_config_take_their_own_tests_and_no_arm_gets_them(tmp_path):
    files = {"promptfooconfig.yaml": config("file://*/t.csv")}
    files |= {f"{name}/t.csv": f"q,__expected\n{name},x\n" for name in ("oil", "wax")}
    for name, found in skills(tmp_path, files, "oil", "wax").items():
        assert ([case.prompt for case in found.cases], list(found.skill.files)) == ([name], ["SKILL.md"])


def test_the_skills_text_in_a_variable_reaches_only_the_arm_that_has_the_skill(tmp_path):
    written = config(TEST, prompts=["{{skill}}\n{{q}}"], defaultTest={"vars": {"skill": "file://../SKILL.md"}})
    (case,), said = read(tmp_path, {CONFIG: written})
    assert (case.prompt, case.names_the_skill, "the skill's text in the prompt" in said) == ("Oil it.", True, True)


def test_a_routers_tests_are_trigger_cases(tmp_path):
    tests = [{"vars": {"q": name}, "assert": [{"type": "equals", "value": name}]} for name in ("oil", "wax", "none")]
    plain = tests[0] | {"metadata": {"router": False}}
    cases, said = read(tmp_path, {CONFIG: config(*tests, plain)}, "wax")
    assert [(c.should_trigger, c.is_scored) for c in cases] == [
        (True, False),
        (False, False),
        (False, False),
        (None, True),
    ]
    assert "router: false" in said


@pytest.mark.parametrize(
    "keys",
    [
        {"assert": [{"type": "javascript", "value": "true"}]},
        {"assert": [{"type": "not-contains", "value": "{{ q | reverse }}"}]},
        {"options": {"transform": "output.trim()"}},
        {"vars": {"q": "file://make.py"}},
    ],
)
def test_a_test_that_cannot_run_is_named_and_weighs_against_the_skill(tmp_path, keys):
    (case,), said = read(tmp_path, {CONFIG: config(TEST, TEST | keys | {"description": "odd"})})
    assert (case.left_out, "Not run: odd, since" in said) == (0.5, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("promptfooconfig.yaml", ""),
        ("promptfooconfig.yaml", "#" * (MAX_TEXT_BYTES + 1)),
        ("promptfooconfig.js", "module.exports = {}"),
        ("promptfooconfig.yaml", json.dumps(config("file://make.py"))),
        ("promptfooconfig.yaml", json.dumps(config(TEST, scenarios=[{"config": []}]))),
    ],
    ids=["empty", "large", "program", "generated", "scenarios"],
)
def test_a_config_that_cannot_be_read_is_refused_by_name(tmp_path, name, text):
    with pytest.raises(InputError, match=name):
        read(tmp_path, {"oil/evals/evals.json": [CASE], f"oil/evals/{name}": text})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("promptfooconfig.yaml", config(TEST)),
        ("benchmarks/promptfooconfig.yaml", ""),
        ("oil/evals/eval.yaml", ""),
        ("oil/evals/more.csv", "prompt,expected\na,b"),
        ("oil/evals/more.json", " " * (MAX_TEXT_BYTES + 1)),
    ],
    ids=["an application's", "empty", "blank", "table", "large"],
)
def test_what_may_be_a_suite_is_named_beside_one_that_runs(tmp_path, name, text):
    cases, said = read(tmp_path, {"oil/evals/evals.json": [CASE], name: text})
    assert (len(cases), name in said) == (1, True)


STIMULI = r"""
name: oil
defaults: {timeout: 2m, model: big}
environment: {skills: [../../oil], files: [{src: fixtures, dest: .}], commands: [make]}
scoring: {threshold: 0.5}
stimuli:
- name: hinge
  turns: [Oil it., Again.]
  environment: {files: [{src: b.txt, dest: a.txt}]}
  rubric: [It is oiled., It is quiet.]
  graders:
  - {type: output-contains, config: {substring: OILED}}
  - {type: output-not-matches, config: {pattern: '(?i)rust$'}}
  - {type: file-not-contains, config: {path: '*.log', value: error}}
  - {type: skill-invocation, config: {required: [oil]}}
  - {type: tool-calls, config: {disallowed: ['^(bash|powershell)$']}}
  - {type: prompt}
  - {type: output-contains, turn: 0, config: {substring: first}}
  - {type: file-exists, config: {path: a.txt, newer_than: 5}}
- name: remote
  prompt: Oil that.
  environment: {git: {type: clone, url: elsewhere}}
  graders: [{type: completed}]
"""


def test_skills_that_share_a_vally_suite_take_the_stimuli_that_load_them(tmp_path):
    def suite(up, *names):
        loading = ({"prompt": name, "environment": {"skills": [f"{up}{name}"]}} for name in names)
        return {"stimuli": [each | {"graders": [{"type": "completed"}]} for each in loading]}

    files = {
        "evals/all/eval.yaml": suite("../../", "oil", "wax"),
        "evals/all/more/eval.yaml": suite("../../../", "oil"),
    }
    found = skills(tmp_path, files, "oil", "wax")
    assert [[case.prompt for case in each.cases] for each in found.values()] == [["oil", "oil"], ["wax"]]


def test_a_stimulus_keeps_the_meaning_that_it_has_in_vally(tmp_path):
    files = in_folder("tests/any", {"eval.yaml": STIMULI, "fixtures/a.txt": "a", "b.txt": "b"})
    (case,), said = read(tmp_path, files, "wax")
    contains, matches, in_file, call, *judged, _ = case.graders
    assert (contains.ignore_case, matches.pattern, matches.negate, in_file.or_absent) == (
        True,
        r"(?i)rust\Z",
        True,
        True,
    )
    assert (call.tool, call.max, [each.weight for each in judged]) == ("bash", 0, [0.5, 0.5])
    assert (case.replies, case.timeout_seconds, case.threshold, case.should_trigger) == (("Again.",), 120, 0.5, True)
    assert {name: file.data for name, file in case.scaffold.items()} == {"a.txt": b"b"}
    assert case.left_out == pytest.approx(1 / 2 + 1 / 2 * 2 / 7)
    assert all(words in said for words in ("Not run: remote", "`defaults.model`", "newer_than", "`output-contains`"))


def test_a_case_that_checks_nothing_is_named_and_stops_no_other(tmp_path):
    (case,), said = read(tmp_path, {"oil/evals/evals.json": [CASE, {"prompt": "Hum.", "assertions": []}]})
    assert (case.left_out, "Not run: 2, since it checks nothing" in said) == (0, True)


def test_a_case_whose_files_are_only_described_is_named_and_stops_no_other(tmp_path):
    written = [CASE, CASE | {"files": ["a package.json with React"]}]
    (case,), said = read(tmp_path, {"oil/evals/evals.json": written})
    assert (case.left_out, "Not run: 2, since `files`" in said) == (0.5, True)


def test_a_config_of_any_name_is_found_beside_another(tmp_path):
    files = {f"benchmarks/{name}.yaml": config(TEST) for name in ("promptfooconfig", "behavior")}
    assert "benchmarks/behavior.yaml" in read(tmp_path, files | {"oil/evals/evals.json": [CASE]})[1]


def test_a_file_of_tasks_beside_the_suite_is_named_and_the_skills_own_reference_is_withheld(tmp_path):
    case = {"prompt": "Oil it.", "assertions": ["It is oiled."], "files": ["references/oils.md"]}
    files = {
        "SKILL.md": "---\nname: oil\ndescription: Oils.\n---\nOil.",
        "references/oils.md": "Use linseed.",
        "evals/evals.json": json.dumps({"evals": [case]}),
        "evals/more.json": '[{"prompt": "Wax it.", "answer": "Waxed."}]',
        "evals/qa.jsonl": '{"input": "Wax it.", "ideal": "Waxed."}',
    }
    write_files(tmp_path / "oil", files)
    (found,) = find_skill_folders([tmp_path / "oil"])
    assert (sorted(path.name for path in found.suite.unread), found.cases[0].scaffold) == (
        ["more.json", "qa.jsonl"],
        {},
    )
