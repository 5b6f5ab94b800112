"""Suites in evals/evals.json run as they stand."""

import json

import pytest

from cli.subjects.skill_folder import find_skill_folders
from protocol.errors import InputError
from tests.support.world import of_arm, write_files

CASE = {"id": 7, "prompt": "Fix the widget.", "assertions": ["It is right."], "own_key": 1}


def cases_of(world, document, **files):
    folder = world.skill(files={"evals/evals.json": json.dumps(document), **files})
    return find_skill_folders([folder])[0].cases


def test_prose_is_judged_and_triggering_is_reported_beside_the_delta(world, serve):
    judge = serve(lambda seen: json.dumps({"verdict": "PASS" if "fixed 1,2" in seen.text else "FAIL"}))
    world.judge(judge)
    world.agent("finish('fixed ' + open('in.csv').read() if has_skill and 'widget' in prompt and load() else 'no')")
    evals = [
        {
            "id": "fix",
            "question": "Fix the widget in in.csv.",
            "expected_skill": "guide",
            "expected_behavior": ["The agent reads the guide SKILL.md first", "It fixes the widget"],
            "files": ["evals/files/in.csv"],
        },
        {"id": "missed", "question": "Mend the gizmo.", "expected_skill": "guide"},
        {"id": "unrelated", "question": "Tell a joke.", "expected_skill": None},
    ]
    world.skill(files={"evals/evals.json": json.dumps(evals), "evals/files/in.csv": "1,2"})

    report = world.evaluate(code=0)

    (result,) = report["results"]
    assert (result["delta"], [case["delta"] for case in result["cases"]]) == (1, [1, None, None])
    assert (result["trigger"]["precision"], result["trigger"]["recall"]) == (1, 5 / 8)
    assert {trial["case"] for trial in of_arm(report, "without")} == {"fix"}
    assert len(judge.seen) == 10 * 2
    assert "recall 62%" in world.run("eval", "show", "last").stdout


def test_a_trigger_set_alone_gives_the_verdict_by_the_usual_bars_or_the_users(world):
    world.agent("finish(load())")
    queries = {"should_trigger": ["Fix it."], "should_not_trigger": ["Sing.", "Dance."]}
    world.skill(files={"evals/trigger_eval.json": json.dumps(queries)})
    (result,) = world.json("eval", "run", code=1)["results"]
    found = result["trigger"]
    assert (result["delta"], result["runs"], found["verdict"], found["gates"]) == (None, 9, "fail", False)
    assert (found["precision"], found["recall"], len(found["wrongly_loaded_in"])) == (1 / 3, 1, 2)
    assert found["precision_ci"] == pytest.approx([0.1206, 0.6458], abs=1e-3)
    assert world.json("eval", "run", "--min-recall", "0.9", code=0)["verdict"] == "pass"
    assert world.json("eval", "run", "--min-precision", "0.5", code=1)["verdict"] == "inconclusive"
    world.configure(eval={"min_precision": 0.9})
    assert world.json("eval", "run", code=1)["verdict"] == "fail"


def test_what_is_not_applied_is_named_and_never_helps_a_pass(world):
    world.agent("finish('fixed' if has_skill and load() else 'no')")
    checks = [{"type": "contains", "value": "fixed"}, {"type": "javascript", "value": "output.length < 3"}]
    suite = {"skill_name": "guide", "evals": [{"prompt": "Fix the widget.", "assertions": checks, "model": "big"}]}
    world.skill(files={"evals/tasks.yaml": "tasks:\n- prompt: Sing.\n  expected: A song.\n"})
    write_files(world.repo, {"evals/evals.json": json.dumps(suite)})
    named = ["`model`", "`assertions` of the type `javascript`", "evals/tasks.yaml"]
    checked = world.run("eval", "check", code=0).stdout
    (result,) = world.json("eval", "run", "--fixed", code=1)["results"]
    assert all(name in checked and name in " ".join(result["notes"]) for name in named)
    assert (result["verdict"], result["delta"]) == ("inconclusive", 1)
    assert "cannot apply" in result["reason"]


@pytest.mark.parametrize("document", [[CASE], {"skill_name": "guide", "evals": [CASE]}, {"cases": [CASE]}, CASE])
def test_every_top_level_shape_gives_the_same_case(world, document):
    (case,) = cases_of(world, document)
    assert (case.name, case.prompt) == ("7", "Fix the widget.")
    assert [(grader.type, grader.asks()) for grader in case.graders] == [("judge", "It is right.")]


def test_every_shape_of_check_becomes_a_grader(world):
    assertions = [
        {"id": "a", "text": "One."},
        {"name": "b", "text": "Two."},
        {"text": "x", "type": "contains_pattern", "pattern": "a+"},
        {"text": "x", "type": "not_contains", "phrase": "a.b"},
        {"text": "x", "type": "not_contains_pattern", "pattern": "a(?!b)"},
    ]
    first, second = cases_of(
        world,
        [
            {"task": "T", "assertions": assertions, "expectations": ["Three."], "ground_truth": "Four."},
            {"id": 1, "prompt": "T", "expected_output": "Five.", "should_trigger": False},
        ],
    )
    assert [grader.type for grader in first.graders] == ["judge", "judge", "regex", "regex", "match", "judge"]
    assert all(text in first.graders[0].rubric for text in ("One.", "Four."))
    assert (first.graders[3].pattern, first.graders[3].negate) == (r"(?i)a\.b", True)
    assert ("Five." in second.graders[0].rubric, second.should_trigger) == (True, False)
    assert first.name != second.name


def test_a_file_keeps_the_path_that_the_prompt_gives(world):
    case = CASE | {"prompt": "See evals/files/a.txt.", "files": ["evals/files/a.txt", "evals\\files\\sub"]}
    (case,) = cases_of(world, [case], **{"evals/files/a.txt": "a", "evals/files/sub/b.txt": "b"})
    assert sorted(case.scaffold) == ["evals/files/a.txt", "sub/b.txt"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"files": ["evals"]}, "must not see"),
        ({"files": ["../../../config"]}, "outside"),
        ({"files": ["gone.txt"]}, "does not exist"),
        ({"assertions": [3]}, "`assertions`"),
        ({"prompt": None}, "`prompt`"),
    ],
)
def test_a_bad_case_is_named(world, change, cause):
    with pytest.raises(InputError, match=f"evals.json: case 2: .*{cause}"):
        cases_of(world, [CASE, CASE | change])


def test_files_may_start_at_the_evals_folder_and_are_never_taken_for_cases(world):
    files = {"evals/files/a.log": "a", "evals/queries.json": '["SELECT 1"]', "evals/._trigger.json": "\0"}
    (case,) = cases_of(world, [CASE | {"files": ["files/a.log", "evals/queries.json"]}], **files)
    assert sorted(case.scaffold) == ["a.log", "queries.json"]


@pytest.mark.parametrize("pattern", [r"\u2713", "a++", r"(?x) a b", r"(?P<n>a)(?P=n)"])
def test_any_pattern_that_re2_cannot_run_is_still_matched(world, pattern):
    (case,) = cases_of(world, [CASE | {"assertions": [{"Type": "contains_pattern", "Pattern": pattern}]}])
    assert (case.graders[0].type, case.graders[0].pattern) == ("match", pattern)


def test_a_document_that_must_be_left_does_not_make_the_case_a_negative_one(world):
    checks = ["Does not read references/old.md", "Reads SKILL.md", "It is right."]
    (case,) = cases_of(world, [CASE | {"assertions": checks}], **{"references/old.md": "Old."})
    assert case.should_trigger is True
