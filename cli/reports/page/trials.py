"""A trial as the page shows it, cut so that a page of thousands still opens quickly."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from cli.client import daemon
from cli.reports.page.model import FileView, GradeView, Passage, Side, Status, Step
from cli.reports.text import why_not_passed
from cli.text import duration, money, plural, printable
from protocol.messages.reports import GetDetails
from protocol.records import Detail, Grade, Trial
from protocol.records.changed_files import shares
from protocol.secrets.redaction import fair_share

PAGE_CHARACTERS = 24_000_000
PARTS_OF_A_TRIAL = 4  # Its conversation, its files, its final message and its graders' evidence.
LEAST_ROOM, MOST_ROOM = 500, 200_000
STEP_CHARACTERS = 40  # What a step takes beside its texts.
LEAST_TEXT = 60  # Of a step's summary, and of its output.
DETAILS_AT_ONCE = 50

_CAPS = {"timeout": "timeout", "turn_cap": "turn cap", "budget": "budget"}


def room_for(trials: int) -> int:
    """The characters that each part of each trial may take."""
    return max(LEAST_ROOM, min(MOST_ROOM, PAGE_CHARACTERS // PARTS_OF_A_TRIAL // max(trials, 1)))


def details_of(state: Path, run_ids: Sequence[str]) -> Iterator[tuple[str, Detail | None]]:
    """A few at a time: a detail can take megabytes until it is cut."""
    for start in range(0, len(run_ids), DETAILS_AT_ONCE):
        batch = tuple(run_ids[start : start + DETAILS_AT_ONCE])
        details = daemon.ask(GetDetails(batch), state)
        yield from ((run_id, details.get(run_id)) for run_id in batch)


def side_of(trial: Trial, detail: Detail | None, room: int, notes: Sequence[str], checks: Sequence[str]) -> Side:
    """`checks` says what each grader asks. The first release did not store that."""
    asked = checks if len(checks) == len(trial.graders) else [""] * len(trial.graders)
    graded = zip(trial.graders, asked, strict=True)
    side = Side(
        arm=trial.arm,
        status="error" if trial.score is None else "pass" if trial.passed else "fail",
        label=_label(trial),
        why=why_not_passed(trial, 120),
        facts=_facts(trial),
        notes=[cut(note, room) for note in (trial.reason, *notes) if note],
        marks=[_mark(grade, asks, room // len(trial.graders)) for grade, asks in graded],
        passages=[Passage(heading="Final message", text=cut(detail.final, room))] if detail else (),
    )
    return with_work(side, detail, room)


def with_work(side: Side, detail: Detail | None, room: int) -> Side:
    """Adds what the agent did."""
    if detail is None:
        return replace(side, notes=[*side.notes, "The details of its run have expired, or were never stored."])
    (steps, left_out), notes, passages = _conversation(detail, room), [*side.notes], [*side.passages]
    if left_out:
        notes.append(f"The conversation leaves out its last {plural(left_out, 'step')}.")
    if detail.stderr and not side.marks:  # With no grades, the run itself went wrong.
        passages.append(Passage(heading="Standard error", text=cut(detail.stderr, room)))
    return replace(side, steps=steps, notes=notes, passages=passages, files=_files(detail, room))


def mark(grader: str, asks: str, status: Status, notes: Mapping[str, object], evidence: str, room: int) -> GradeView:
    """`notes` tells of each whether it applies."""
    shown, room = [printable(note) for note, applies in notes.items() if applies], max(room, LEAST_ROOM)
    return GradeView(
        grader=printable(grader), asks=cut(asks, room), status=status, notes=shown, evidence=cut(evidence, room)
    )


def cut(text: str, room: int) -> str:
    """Keeps both ends: a conclusion, like the cause of an error, comes last."""
    if len(text) > room:
        left_out = plural(len(text) - room // 2 * 2, "character")
        text = f"{text[: room // 2]}\n[… {left_out} left out of this page …]\n{text[len(text) - room // 2 :]}"
    return printable(text)


def _label(trial: Trial) -> str:
    if trial.score is None:
        return "error"
    if trial.passed:
        return "pass"
    return _CAPS.get(trial.outcome) or (f"fail {trial.score:.2f}" if trial.score else "fail")


def _facts(trial: Trial) -> list[str]:
    tokens = trial.tokens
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


def _files(detail: Detail, room: int) -> list[FileView]:
    """Each is cut by itself, so that a large one hides no other."""
    if not detail.files:  # The first release kept one diff.
        return [FileView(name="All files", change="changed", diff=cut(detail.diff, room))] if detail.diff else []
    files = detail.files[: max(20, room // STEP_CHARACTERS)]
    given = shares({file.name: file.span[1] - file.span[0] for file in files}, room)
    views = [
        FileView(name=printable(f.name), change=f.change, diff=cut(detail.diff[slice(*f.span)], given[f.name]))
        for f in files
    ]
    more = len(detail.files) - len(files)
    return views + [FileView(name=f"and {plural(more, 'more file')}", change="changed", diff="")] * bool(more)


def _conversation(detail: Detail, room: int) -> tuple[list[Step], int]:
    """The steps, and how many were left out. All texts are shortened before a step is dropped."""
    ordered = [
        (2 * message.after_calls, Step(action=message.role, summary=message.text))
        for message in detail.messages
        if message.role == "user" or message.text != detail.final
    ]
    for number, e in enumerate(detail.events):
        call = Step(at=duration(e.at), action=e.action, tool=printable(e.tool), summary=e.summary, output=e.output)
        ordered.append((2 * number + 1, replace(call, failed=e.is_error, skills=printable(", ".join(e.skills)))))
    steps = [step for _, step in sorted(ordered, key=lambda pair: pair[0])]
    kept = steps[: room // (STEP_CHARACTERS + 2 * LEAST_TEXT)]
    sizes = [len(text) for step in kept for text in (step.summary, step.output)]
    each = max(LEAST_TEXT, fair_share(sizes, room - STEP_CHARACTERS * len(kept)))

    def short(text: str) -> str:
        return cut(text, each) if each > LEAST_ROOM else printable(text[: each - 1] + "…" if text[each:] else text)

    return [replace(s, summary=short(s.summary), output=short(s.output)) for s in kept], len(steps) - len(kept)


def _mark(grade: Grade, asks: str, room: int) -> GradeView:
    notes = {
        f"weight {grade.weight:g}": grade.weight != 1,
        "not scored": not grade.counted,
        f"votes: {', '.join(grade.votes or ())}": grade.votes,
        plural(grade.malformed_votes, "malformed vote"): grade.malformed_votes,
        f"cut from the judge's input: {grade.cut}": grade.cut,
    }
    status: Status = "error" if grade.passed is None else "pass" if grade.passed else "fail"
    return mark(grade.type, asks, status, notes, grade.evidence, room)
