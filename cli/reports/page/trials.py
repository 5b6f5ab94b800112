"""A trial as the page shows it, cut so that a page of thousands still opens quickly."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from markdown_it import MarkdownIt
from msgspec.structs import replace

from cli.client import daemon
from cli.reports.page.model import FileView, GradeView, Passage, Side, Status, Step
from cli.reports.text import why_not_passed
from cli.text import duration, money, plural, printable
from protocol.messages.history import GetChanges
from protocol.messages.reports import GetDetails
from protocol.records import Changes, Detail, Event, Grade, Trial
from protocol.records.changed_files import shares
from protocol.secrets.redaction import fair_share

PAGE_CHARACTERS = 24_000_000
PAGE_FILE_BYTES, TRIAL_FILE_BYTES = 24_000_000, 4_000_000
PARTS_OF_A_TRIAL = 4  # Its conversation, its files, its final message and its graders' evidence.
LEAST_ROOM, MOST_ROOM = 500, 200_000
FAILING_WEIGHT = 8  # How many times the room of another trial a failing one gets.
STEP_CHARACTERS = 100  # What a step takes beside its texts, with the marks of their cuts.
LEAST_TEXT = 200  # Of a file's diff, a step's arguments, and its output.
DETAILS_AT_ONCE = 50

_LEFT_OUT = "left out of this page"
_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_CAPS = {"timeout": "timeout", "turn_cap": "turn cap", "budget": "budget"}


def rooms_for(failing: Sequence[bool]) -> dict[bool, int]:
    """The characters that each part of a trial may take, by whether it failed."""
    share = PAGE_CHARACTERS // PARTS_OF_A_TRIAL // max(1, len(failing) + (FAILING_WEIGHT - 1) * sum(failing))
    return {fails: max(LEAST_ROOM, min(MOST_ROOM, share * FAILING_WEIGHT**fails)) for fails in (False, True)}


def work_of(state: Path, run_ids: Sequence[str]) -> Iterator[tuple[str, Detail | None, dict[str, bytes]]]:
    """Each run's detail and the files that fit, which the first runs have the first claim on."""
    left = PAGE_FILE_BYTES
    for start in range(0, len(run_ids), DETAILS_AT_ONCE):  # A detail can take megabytes until it is cut.
        batch = tuple(run_ids[start : start + DETAILS_AT_ONCE])
        details = daemon.ask(GetDetails(batch), state)
        for run_id in batch:
            detail, made, room = details.get(run_id), {}, min(left, TRIAL_FILE_BYTES)
            if detail and any(file.size and file.size <= room for file in detail.files):
                written = (daemon.ask(GetChanges(run_id), state) or Changes()).written
                for name in sorted({f.name for f in detail.files} & set(written), key=lambda n: len(written[n].data)):
                    if written[name].kind in ("file", "executable") and (size := len(written[name].data)) <= room:
                        made[name], room, left = written[name].data, room - size, left - size
            yield run_id, detail, made


def side_of(trial: Trial, room: int, notes: Sequence[str], checks: Sequence[str]) -> Side:
    """`checks` says what each grader asks. The first release did not store that."""
    asked = checks if len(checks) == len(trial.graders) else [""] * len(trial.graders)
    graded = zip(trial.graders, asked, strict=True)
    return Side(
        arm=trial.arm,
        status="error" if trial.score is None else "pass" if trial.passed else "fail",
        label=_label(trial),
        why=why_not_passed(trial, 120),
        facts=_facts(trial),
        notes=[cut(note, room) for note in (trial.reason, *notes) if note],
        marks=[_mark(grade, asks, room // len(trial.graders)) for grade, asks in graded],
    )


def with_work(side: Side, run_id: str, detail: Detail | None, made: Mapping[str, bytes], room: int) -> Side:
    """Adds what the agent did. Its conversation takes the room that the other parts leave."""
    if detail is None:
        return replace(side, notes=[*side.notes, "The details of its run have expired, or were never stored."])
    passages, notes = (
        [*side.passages] or [Passage(heading="Final message", text=cut(detail.final, room))],
        [*side.notes],
    )
    if detail.stderr and not side.marks:  # With no grades, the run itself went wrong.
        passages.append(Passage(heading="Standard error", text=cut(detail.stderr, room)))
    files = _files(detail, made, room)
    used = len(msgspec.json.encode((side.marks, passages))) + sum(len(file.diff) for file in files)
    steps = _conversation(detail, max(room, PARTS_OF_A_TRIAL * room - used))
    if _LEFT_OUT.encode() in msgspec.json.encode((passages, steps, [file.diff for file in files])):
        notes.append(f"Parts are cut to keep this page small. For all of it: harness runs {run_id[:8]} --json")
    if any(file.size and file.name not in made for file in detail.files):
        notes.append(f"Some files are not in this page. To get them: harness runs {run_id[:8]} --files DIR")
    return replace(side, steps=steps, notes=notes, passages=passages, files=files)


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
        text = f"{text[: room // 2]}\n[… {left_out} {_LEFT_OUT} …]\n{text[len(text) - room // 2 :]}"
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


def _files(detail: Detail, made: Mapping[str, bytes], room: int) -> list[FileView]:
    """Each is cut by itself, so that a large one hides no other."""
    if not detail.files:  # The first release kept one diff.
        return [FileView(name="All files", change="changed", diff=cut(detail.diff, room))] if detail.diff else []
    files, views = detail.files[: max(20, room // LEAST_TEXT)], []
    given = shares({file.name: file.span[1] - file.span[0] for file in files}, room)
    for file in files:
        data, share = made.get(file.name), max(LEAST_TEXT, given[file.name])
        is_markdown = file.name.lower().endswith((".md", ".markdown"))
        markup = _MARKDOWN.render(cut(data.decode("utf-8-sig", "replace"), room)) if data and is_markdown else ""
        diff = "" if data and file.shown == "none" else cut(detail.diff[slice(*file.span)], share)
        views.append(FileView(name=printable(file.name), change=file.change, diff=diff, data=data, markup=markup))
    more = len(detail.files) - len(files)
    return views + [FileView(name=f"and {plural(more, 'more file')}", change=_LEFT_OUT, diff="")] * bool(more)


def _conversation(detail: Detail, room: int) -> list[Step]:
    """All texts are shortened before a step is dropped, and the middle steps go first."""
    ordered = [
        (2 * message.after_calls, Step(action=message.role, summary=message.text))
        for message in detail.messages
        if message.role == "user" or message.text != detail.final
    ]
    for number, e in enumerate(detail.events):
        call = Step(at=duration(e.at), action=e.action, tool=printable(e.tool), summary=_arguments(e), output=e.output)
        ordered.append((2 * number + 1, replace(call, failed=e.is_error, skills=printable(", ".join(e.skills)))))
    steps = [step for _, step in sorted(ordered, key=lambda pair: pair[0])]
    least = sum(STEP_CHARACTERS + min(len(s.summary), LEAST_TEXT) + min(len(s.output), LEAST_TEXT) for s in steps)
    if least > room and len(steps) > 2 * (half := max(1, len(steps) * room // least // 2)):
        steps[half:-half] = [Step(action="", summary=f"[… {plural(len(steps) - 2 * half, 'step')} {_LEFT_OUT} …]")]
    sizes = [len(text) for step in steps for text in (step.summary, step.output)]
    each = max(LEAST_TEXT, fair_share(sizes, room - STEP_CHARACTERS * len(steps)))
    return [replace(step, summary=cut(step.summary, each), output=cut(step.output, each)) for step in steps]


def _arguments(event: Event) -> str:
    """A line for each, with text as it was written. The summary alone would give an edit's path and no more."""
    try:
        named = dict(json.loads(event.input))
    except (ValueError, TypeError, RecursionError):  # There are none, or they were too long to keep whole.
        return f"{event.summary}\n{event.input}".strip()
    said = {name: value if isinstance(value, str) else json.dumps(value) for name, value in named.items()}
    lines = (text if len(said) == 1 else f"{name}: {text}" for name, text in said.items())
    return "\n".join(lines).encode(errors="replace").decode() or event.summary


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
