import msgspec
import pytest

from cli.reports.page.trials import PAGE_CHARACTERS, rooms_for, side_of, with_work
from protocol.records import MAX_EVENTS, ChangedFile, Detail, Event
from tests.support.stored_runs import made_up, planned

TRIAL = made_up([planned()], {"guide": {"with": 1, "without": 0}})[2][0]


def shown(detail, room, made=()):
    return with_work(side_of(TRIAL, room, (), ()), "12345678abc", detail, dict(made), room)


@pytest.mark.parametrize("trials", [100, 2000, 10_000])
def test_the_largest_trials_are_cut_to_their_share_and_say_so(trials):
    text = f"start {'x' * 2**20} end"
    detail = Detail(
        events=(Event(tool="bash", summary="y" * 1000, output="z" * 1000),) * MAX_EVENTS, final=text, diff=text
    )
    side = shown(detail, rooms_for([False] * trials)[False])
    assert len(msgspec.json.encode(side)) * trials < 1.25 * PAGE_CHARACTERS
    assert side.notes == ["Parts are cut to keep this page small. For all of it: harness runs 12345678 --json"]
    assert f"{MAX_EVENTS - len(side.steps) + 1:,} steps left out" in side.steps[len(side.steps) // 2].summary
    for text in (side.passages[0].text, side.files[0].diff):
        assert text.startswith("start") and text.endswith("end") and "left out" in text


def test_among_thousands_a_failing_trial_keeps_its_outputs():
    detail, rooms = (
        Detail(events=(Event(tool="bash", output="z" * 3000),) * 24),
        rooms_for([True] * 40 + [False] * 1960),
    )
    assert {step.output for step in shown(detail, rooms[True]).steps} == {"z" * 3000}
    assert all("left out" in step.output for step in shown(detail, rooms[False]).steps)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ('{"path":"a.py","old":"x\\ny","all":true}', "path: a.py\nold: x\ny\nall: true"),
        ('{"command":"' + "echo a line of a long script\\n" * 42 + '"}', "echo a line of a long script\n" * 42),
        ('{"path":"a.py","old":"x', 'a.py\n{"path":"a.py","old":"x'),
        ("{}", "a.py"),
    ],
)
def test_a_call_shows_its_arguments(given, text):
    assert shown(Detail(events=(Event(tool="Edit", summary="a.py", input=given),)), 5000).steps[0].summary == text


def test_every_file_gets_some_room_and_one_that_is_missing_says_where_it_is():
    spans = {"big.csv": (0, 9000), "dist/index.html": (9000, 9009), "uv.lock": (9009, 9012)}
    files = tuple(ChangedFile(name=name, change="added", size=9, span=span) for name, span in spans.items())
    side = shown(Detail(diff="x" * 9000 + "+<p>a</p>+v1", files=files), 500, {"dist/index.html": b"<p>a</p>"})
    assert [(file.diff, file.data) for file in side.files[1:]] == [("+<p>a</p>", b"<p>a</p>"), ("+v1", None)]
    assert "harness runs 12345678 --files DIR" in side.notes[-1]


def test_a_trial_whose_details_have_expired_keeps_its_grades():
    side = shown(None, 1000)
    assert "expired" in side.notes[0]
    assert [(mark.grader, mark.status) for mark in side.marks] == [("command", "pass")]
