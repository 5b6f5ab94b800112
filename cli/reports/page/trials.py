"""A trial as the page shows it, cut so that a page of thousands still opens quickly."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from cli import daemon
from cli.evals.tally import total_tokens
from cli.reports.page.model import Mark, Passage, Side, Step
from cli.terminal import duration, money, one_line, plural, printable
from protocol.messages.reports import GetDetails
from protocol.records import Detail, Event, Grade, Trial

PAGE_CHARACTERS = 24_000_000
PARTS_OF_A_TRIAL = 4  # Its timeline, its diff, its messages and its graders' evidence.
LEAST_ROOM, MOST_ROOM = 500, 200_000
STEP_CHARACTERS = 40  # What a step takes beside its summary.
DETAILS_AT_ONCE = 50

_CAPS = {"timeout": "timeout", "turn_cap": "turn cap", "budget": "budget"}


def room_for(trials: int) -> int:
    """The characters that each part of each trial may take."""
    return max(LEAST_ROOM, min(MOST_ROOM, PAGE_CHARACTERS // PARTS_OF_A_TRIAL // max(trials, 1)))


def with_details(state: Path, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Detail | None]]:
    """A few at a time: a detail can take megabytes until it is cut."""
    for start in range(0, len(trials), DETAILS_AT_ONCE):
        batch = trials[start : start + DETAILS_AT_ONCE]
        details = daemon.ask(GetDetails(tuple(trial.run_id for trial in batch)), state)
        yield from ((trial, details.get(trial.run_id)) for trial in batch)


def side_of(trial: Trial, detail: Detail | None, room: int, notes: Sequence[str] = ()) -> Side:
    failed = (f"{grade.type}: {grade.evidence}" for grade in trial.graders if grade.counted and grade.passed is False)
    notes = [*filter(None, [trial.reason]), *notes]
    steps = _steps(detail.events, room) if detail else []
    if detail is None:
        notes.append("Its timeline, diff and final message have expired, or were never stored.")
    elif left_out := len(detail.events) - len(steps):
        notes.append(f"The timeline leaves out its last {plural(left_out, 'tool call')}.")
    return Side(
        arm=trial.arm,
        status="error" if trial.score is None else "pass" if trial.passed else "fail",
        label=_label(trial),
        why=one_line(trial.reason or next(failed, ""), 120),
        facts=_facts(trial),
        notes=[cut(note, room) for note in notes],
        marks=[mark_of(grade, room // len(trial.graders)) for grade in trial.graders],
        steps=steps,
        passages=_passages(trial, detail, room) if detail else (),
    )


def mark_of(grade: Grade, room: int) -> Mark:
    notes = {
        f"weight {grade.weight:g}": grade.weight != 1,
        "not scored": not grade.counted,
        f"votes: {', '.join(grade.votes or ())}": grade.votes,
        plural(grade.malformed_votes, "malformed vote"): grade.malformed_votes,
        f"cut from the judge's input: {grade.cut}": grade.cut,
    }
    return Mark(
        grader=printable(grade.type),
        status={True: "pass", False: "fail", None: "error"}[grade.passed],
        notes=[printable(note) for note, applies in notes.items() if applies],
        evidence=cut(grade.evidence, max(room, LEAST_ROOM)),
    )


def cut(text: str, room: int) -> str:
    """Keeps both ends: a conclusion, like the cause of an error, comes last."""
    if len(text) > room:
        left_out = plural(len(text) - room // 2 * 2, "character")
        text = f"{text[: room // 2]}\n[… {left_out} left out of this page …]\n{text[-(room // 2) :]}"
    return printable(text)


def _label(trial: Trial) -> str:
    if trial.score is None:
        return "error"
    if trial.passed:
        return "pass"
    return _CAPS.get(trial.outcome) or (f"fail {trial.score:.2f}" if trial.score else "fail")


def _facts(trial: Trial) -> list[str]:
    tokens = total_tokens(trial)
    facts = [
        trial.turns is not None and plural(trial.turns, "turn"),
        tokens is not None and plural(tokens, "token"),
        trial.cost_usd is not None and money(trial.cost_usd),
        trial.wall_seconds is not None and duration(trial.wall_seconds),
        trial.skill_loaded and "skill loaded",
        trial.reused_from and "reused",
        f"run {trial.run_id[:8]}",
    ]
    return [fact for fact in facts if isinstance(fact, str)]


def _steps(events: Sequence[Event], room: int) -> list[Step]:
    """Shortens the summaries before it drops a step."""
    each = max(60, room // max(len(events), 1) - STEP_CHARACTERS)
    summaries = [e.summary if len(e.summary) <= each else f"{e.summary[: each - 1]}…" for e in events]
    used = itertools.accumulate(len(summary) + STEP_CHARACTERS for summary in summaries)
    return [
        Step(
            at=duration(event.at),
            action=event.action,
            tool=printable(event.tool),
            summary=printable(summary),
            failed=event.is_error,
            skills=printable(", ".join(event.skills)),
        )
        for event, summary, total in zip(events, summaries, used, strict=True)
        if total <= room
    ]


def _passages(trial: Trial, detail: Detail, room: int) -> list[Passage]:
    passages = [Passage(heading="Final message", text=cut(detail.final, room))]
    if detail.diff:
        passages.append(Passage(heading="Diff", text=cut(detail.diff, room), is_diff=True))
    if detail.stderr and trial.outcome != "completed":
        passages.append(Passage(heading="Standard error", text=cut(detail.stderr, room)))
    return passages
