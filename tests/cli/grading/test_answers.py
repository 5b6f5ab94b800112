import pytest

from cli.grading.graders import parse_grader
from cli.grading.graders.base import Evidence
from cli.grading.graders.scored import read_score
from cli.grading.work import SECTION_CHARS, read_work
from protocol.errors import InputError, Missing
from protocol.records import Detail, Event, Run
from protocol.secrets.redaction import Redactor

PERSON = {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}


async def passes(table, final):
    evidence = Evidence("", Run(run_id="", name="", started_at=0), Detail(final=final), None)
    return (await parse_grader(table, "case.toml", "grader").grade(evidence)).passed


@pytest.mark.parametrize(
    ("kind", "options", "good", "bad"),
    [
        ("exact_match", {"expected": "a\nb"}, ["a\nb", " a\r\nb\n"], ["A\nb", "a b", ""]),
        ("exact_match", {"expected": "Straße", "ignore_case": True}, ["STRASSE"], ["strase"]),
        ("exact_match", {"expected": '{"a": 1, "b": []}', "json": True}, ['{"b":[],"a":1.0}'], ['{"a":true,"b":[]}']),
        ("contains", {"expected": ["a.", "b\n"]}, ["b a."], ["a.", "ab"]),
        ("contains", {"expected": ["a", "b"], "negate": True}, ["c"], ["a", "b", "ab"]),
        ("regex", {"pattern": "^ok$", "ignore_case": True}, ["OK\n"], ["not ok"]),
        ("regex", {"pattern": "(a+)+$", "negate": True}, ["a" * 100_000 + "!"], ["a"]),
        ("numeric_range", {"min": -1, "max": 1200}, ["-1", "It is $1,200.", "1e3", ".5"], ["1200.5", "-$2", "nan", ""]),
        ("numeric_range", {"min": 3}, ["3", "GPT4 says 5"], ["3 or 4", "3-5", "4,5", "3.4.5", "\u22124"]),
        ("Numeric-Range", {"min": 3}, ["1,500"], ["0,500", "\u20134"]),
        ("CONTAINS", {"expected": "a"}, ["a"], ["A"]),
        ("json_schema", {"schema": {"properties": {"types": True}, "x-required": 1, "example": 2}}, ["{}"], []),
        ("json_schema", {"schema": PERSON}, ['{"age": 3}\n'], ['{"age": "3"}', "{}", "[" * 9999, '```{"age":3}```']),
        ("json_schema", {"schema": '{"type": "number"}', "allow_fence": True}, ["```json\n3\n```"], ["NaN", "3 4"]),
    ],
)
async def test_grades(kind, options, good, bad):
    results = [await passes({"type": kind, **options}, final) for final in good + bad]
    assert results == [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"type": "contains", "expected": ""}, "every output"),
        ({"type": "numeric_range"}, "`min`, `max` or both"),
        ({"type": "numeric_range", "min": 2, "max": 1}, "above"),
        ({"type": "json_schema", "schema": {"type": "strnig"}}, "not a JSON Schema"),
        ({"type": "json_schema", "schema": {"requried": ["a"]}}, "accepts anything"),
        ({"type": "json_schema", "schema": {"items": {"type": "object", "requird": ["a"]}}}, "mean `required`"),
        ({"type": "model_based"}, "rubric"),
        ({"type": "model_based", "rubric": "r", "threshold": 0.7}, "threshold"),
        ({"type": "custom", "command": " "}, "blank"),
        ({"type": "human"}, "cannot wait"),
    ],
)
def test_a_check_that_means_nothing_is_refused(table, cause):
    with pytest.raises(InputError, match=cause):
        parse_grader(table, "case.toml", "grader")


async def test_a_schema_fetches_nothing(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(Missing, match="nothing is fetched"):
        await passes({"type": "json_schema", "schema": {"$ref": (tmp_path / "other.json").as_uri()}}, "{}")


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('{"score": 4, "reasoning": "ok"}', 4),
        ('```json\n{"Score": "5"}\n```', 5),
        ('{"score": true}', None),
        ('{"score": 10}', None),
        ('{"score": NaN}', None),
        ("I give it a 5", None),
    ],
)
def test_scores(reply, score):
    assert read_score(reply) == score


async def test_a_long_diff_leaves_room_for_the_rest():
    detail = Detail(final="done", diff="+x\n" * 50_000, events=(Event(tool="bash"),))
    work = await read_work("all", detail, None, Redactor())
    assert "done" in work.text and '"bash"' in work.text and len(work.text) < 3 * SECTION_CHARS + 1000
    assert len(work.omitted) == 1 and "diff" in work.omitted[0]


@pytest.mark.parametrize(
    "table",
    [
        {"type": "match", "target": "trace", "pattern": "round half even"},
        {"type": "tool_used", "tool": "Read"},
        {"type": "tool_order", "order": ["view", "bash"]},
        {"type": "tool_before", "before": {"tool": "Read"}, "after": {"tool": "bash"}},
    ],
)
async def test_reading_the_skill_earns_no_score(table):
    async def passed(about_skills):
        read = Event(tool="view", steps=("other",), output="round half even", about_skills=about_skills)
        detail = Detail(events=(read, Event(tool="bash", steps=("exec",))))
        evidence = Evidence("", Run(run_id="", name="", started_at=0), detail, None)
        return (await parse_grader(table, "case.toml", "grader").grade(evidence)).passed

    assert (await passed(False), await passed(True)) == (True, False)
