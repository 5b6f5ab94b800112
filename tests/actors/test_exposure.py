"""A text is recognised in a request however the agent wraps it, and only by words that are its own."""

import html
import json

import pytest

from actors.relay.exposure import BLOCK_BYTES, Exposure, sought_for
from protocol.skills.passages import Watched
from tests.support.real_agents import skill

LINES = [
    "# Mending",
    '1. Turn the "left" screw <three> times, then wait for the click & the hum.',
    "2. Oil the hinge with the blue can from $ARGUMENTS, never with the red one.",
    "3. Prüfe die Spannung der Feder, 然后把盖子盖回去并且拧紧所有的螺丝。",
]
BODY = "\n".join(LINES)
WIDGET = skill("widget", "Mends a widget that squeaks, or one that won't open at all", BODY)


def after(*messages, watched=Watched(skill=WIDGET), task=(), ascii_only=False, is_first=False):  # noqa: B008
    messages = messages if is_first else ({"role": "assistant", "content": "I will look."}, *messages)
    exposure = Exposure(sought_for(watched, [text.encode() for text in task]), watched.skill)
    said = [each if isinstance(each, dict) else {"role": "user", "content": each} for each in messages]
    exposure.look_in(json.dumps({"messages": said}, ensure_ascii=ascii_only).encode(), is_aside=False)
    return exposure


@pytest.mark.parametrize("ascii_only", [False, True])
@pytest.mark.parametrize(
    "shown",
    [
        WIDGET.text,
        "\r\n".join(f"{number}\t{line}" for number, line in enumerate(LINES)),
        json.dumps({"output": BODY}, ensure_ascii=False),
        html.escape(BODY),
        BODY.replace("$ARGUMENTS", "the shed"),
        LINES[3],
    ],
)
def test_a_body_is_found_however_it_is_wrapped(shown, ascii_only):
    exposure = after(shown, ascii_only=ascii_only)
    assert exposure.was_loaded(by_trace=shown == LINES[3])
    assert exposure.was_loaded(by_trace=False) == (shown != LINES[3])  # One line may be a search's output.


def test_a_listing_is_no_load_whatever_the_trace_says():
    exposure = after(f"<description>{html.escape(WIDGET.description)}</description>")
    assert (exposure.was_listed, exposure.was_loaded(by_trace=True), exposure.why_unlisted()) == (True, False, None)


@pytest.mark.parametrize("where", ["task", "held"])
def test_words_that_the_arm_has_anyway_show_nothing(where):
    options = {"task": [BODY]} if where == "task" else {}
    held = [BODY.encode()] if where == "held" else []
    assert not after(BODY, watched=Watched(foreign=[BODY], held=held), **options).saw_foreign
    exposure = after(BODY, watched=Watched(skill=WIDGET, held=held), **options)
    assert (exposure.was_loaded(by_trace=False), exposure.was_loaded(by_trace=True)) == (False, True)


def test_a_control_is_exposed_by_what_it_is_given_and_not_by_what_it_writes():
    control = Watched(foreign=[BODY])
    assert after(BODY, watched=control).saw_foreign
    assert not after({"role": "assistant", "content": BODY}, BODY, watched=control).saw_foreign


def test_an_older_version_is_not_exposed_by_the_lines_that_it_shares():
    newer = f"{BODY}\nAt the end, ring the bell by the door twice.\nThen write the date into the log book."
    assert not after(BODY, watched=Watched(skill=WIDGET, foreign=[newer])).saw_foreign
    assert after(newer, watched=Watched(skill=WIDGET, foreign=[newer])).saw_foreign


def test_a_long_skill_is_found_by_its_start_or_by_its_end():
    lines = [f"Step {number} of the runbook is to turn the screw {number} times." for number in range(500)]
    watched = Watched(skill=skill("long", "A runbook of many steps", "\n".join(lines)))
    for part in (lines[:10], lines[300:]):
        assert after("\n".join(part), watched=watched).was_loaded(by_trace=False)


def test_lines_copied_from_the_agents_own_prompt_are_neither_a_load_nor_an_exposure():
    stock = "Never update the git config of a repository.\nOnly create commits when the user asks for them."
    commits = skill("commits", "Writes a commit message", f"{BODY}\n{stock}")
    control, holding = Watched(foreign=[commits.body]), Watched(skill=commits)
    for shown, is_given in ((stock, False), (f"{stock}\n{commits.text}", True)):
        assert after(shown, watched=control, is_first=True).saw_foreign == is_given
        assert after(shown, watched=holding, is_first=True).was_loaded(by_trace=False) == is_given
    later = after(stock, watched=control, is_first=True)
    for shown, is_given in ((stock, False), (commits.text, True)):
        messages = [{"role": "assistant", "content": "I will look."}, {"role": "user", "content": shown}]
        later.look_in(json.dumps({"messages": messages}).encode(), is_aside=False)
        assert later.saw_foreign == is_given


def test_a_long_skill_that_is_called_by_name_may_be_cut_short():
    lines = [f"Step {number} of the runbook is to turn the screw {number} times." for number in range(500)]
    watched = Watched(skill=skill("long", "A runbook of many steps", "\n".join(lines)))
    assert after("\n".join(lines[:100]), watched=watched, is_first=True).was_loaded(by_trace=False)


def test_what_an_agent_drops_or_folds_is_not_looked_for():
    rule = "Always indent with tabs in this repository."
    commented = Watched(body=f"<!--\nThis file is generated, so do not edit it by hand.\n-->\n{rule}")
    assert after(rule, watched=commented, is_first=True).was_listed
    french = skill("facture", "Rédige une facture conforme\u202f: numéro, TVA et mentions", BODY)
    assert after(" ".join(french.description.split()), watched=Watched(skill=french), is_first=True).was_listed


def test_a_passage_is_found_wherever_a_request_parts_from_the_one_before():
    line = "Oil the hinge with the blue can, never with the red one."
    for length in range(2 * BLOCK_BYTES - 200, 2 * BLOCK_BYTES, 7):
        exposure = after("x" * length + line[:30], watched=Watched(foreign=[line]))
        said = [{"role": "assistant", "content": "I will look."}, {"role": "user", "content": "x" * length + line}]
        exposure.look_in(json.dumps({"messages": said}).encode(), is_aside=False)
        assert exposure.saw_foreign


@pytest.mark.parametrize(
    ("listed", "share"),
    [
        (f"- widget: {WIDGET.description} (file: widget/SKILL.md)", None),
        (f"<name>widget</name>\n<description>{html.escape(WIDGET.description)}</description>", None),
        ("- widget: Mends a widget that squeaks (file: widget/SKILL.md)\n- other: Opens", 0.51),
        ("- other: Mends a widget that squeaks", None),
    ],
)
def test_a_description_that_is_cut_short_is_noticed(listed, share):
    exposure = after(listed, is_first=True)
    assert exposure.description_shown == share
    assert exposure.was_listed == ("- other" not in listed[:7])
