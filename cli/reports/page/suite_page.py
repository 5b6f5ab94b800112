"""The page of a plain suite. Its report holds its cases; only an agent's timeline and the history need the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cli.client import daemon
from cli.reports import suite_text as text
from cli.reports.page.model import Figure, Forest, GradeView, Page, Panel, Passage, Row, Side, Status, Tile, row_id
from cli.reports.page.trials import cut, mark, rooms_for, with_work, work_of
from cli.reports.summary import summarise
from cli.text import duration, money, one_line, percent, plural, tenths, utc
from cli.verdicts.plain.case_status import case_passed, is_gate
from cli.verdicts.stored import suite_history
from protocol.reports.suites import Attempt, CaseResult, Check, Graded, SuiteReport

HISTORY_LENGTH, HISTORY_SEARCHED = 12, 100
SLICES_PLOTTED = 30
FAILURES, REGRESSIONS, GATES, UNDECIDED, ERRORS = FILTERS = (
    "Failures",
    "Regressions",
    "Failed gates",
    "Undecided",
    "Errors",
)


def suite_page(state: Path, report: SuiteReport) -> Page:
    found = suite_history(lambda request: daemon.ask(request, state), Path(report.file), HISTORY_SEARCHED)
    earlier = [past for past in found if past.started_at < report.started_at][:HISTORY_LENGTH]
    sides, rooms = _sides(report), _rooms(report)
    runs = {a.run_id: case for case in text.worst_first(report.cases) for a in case.answers if a.run_id}
    for run_id, detail, made in work_of(state, list(runs)):
        sides[run_id] = with_work(sides[run_id], run_id, detail, made, rooms[runs[run_id].status != "pass"])
    return _page(report, sides, earlier)


def bare_suite_page(report: SuiteReport) -> Page:
    """All that needs no daemon."""
    return _page(report, _sides(report), ())


def _page(report: SuiteReport, sides: Mapping[object, Side], earlier: Sequence[SuiteReport]) -> Page:
    summary = summarise(report)
    facts = [report.description, Path(report.file).name, report.note, "some cases only" * report.filtered]
    (section,), large = summary.sections, _headlines(report)
    panel = Panel(
        section=section._replace(figures=[(name, said) for name, said in section.figures if name not in large]),
        facts=[fact for fact in facts if fact],
        tiles=[Tile(name, large[name], said) for name, said in section.figures if name in large],
        cautions=report.notes,
        forests=[plot for bucket in ("gates", "quality") if (plot := _slices(report, bucket)).rows],
        history=_history([report, *earlier]) if earlier else None,
    )
    rooms = _rooms(report)
    rows = [_row(case, sides, rooms[case.status != "pass"], report) for case in text.worst_first(report.cases)]
    used = [name for name in FILTERS if name == FAILURES or any(name in row.filters for row in rows)]
    return Page(summary, None, [panel], used, rows, rows_title="Cases")


def _headlines(report: SuiteReport) -> dict[str, str]:
    """The large figure for each summary line that has one, by that line's name."""
    figures = {
        "Gates": f"{report.gates.passed}/{report.gates.total}" if report.gates.total else "",
        "Quality": "" if report.quality.score is None else tenths(report.quality.score),
        "Accuracy": percent(report.accuracy.rate) if report.accuracy.n else "",
        "Baseline": "" if report.mcnemar_p is None else f"{len(report.regressions)} regressed",
    }
    return {name: figure for name, figure in figures.items() if figure}


def _slices(report: SuiteReport, bucket: str) -> Forest:
    """Each bucket has its own plot: they are never blended."""
    least = report.bar.min_slice if bucket == "quality" else None
    slices = [part for part in report.slices if part.bucket == bucket]
    rows = [
        Figure(
            part.title,
            part.rate,
            part.widest_ci,
            cells=[f"{part.passed}/{part.n}"],
            scope=_scope(part.kind, part.name),
            bar=None if least is None else least / 100,
        )
        for part in slices[:SLICES_PLOTTED]
    ]
    which = "worst first" if len(slices) == len(rows) else f"the worst {len(rows)} of {len(slices):,}"
    widened = ", widened where cases share a group" * any(part.groups for part in slices)
    caption = f"The share of cases that passed, with its 95% Wilson interval{widened}: {which}."
    return Forest(f"{bucket.capitalize()} by slice", caption, ("slice", "passed", "rate"), rows, "rate", "min_slice")


def _history(reports: Sequence[SuiteReport]) -> Forest:
    rows = []
    for age, past in enumerate(reports):
        cells = dict(zip(text.HISTORY_COLUMNS, text.history_row(past), strict=True))
        run = f"run {past.suite_run_id[:8]}" if age else "this run"
        baseline = (
            "the baseline" if reports[0].baseline and reports[0].baseline.suite_run_id == past.suite_run_id else ""
        )
        rows.append(
            Figure(
                f"version {past.version}" if past.version else past.suite,
                past.accuracy.rate,
                past.accuracy.widest_ci,
                cells=[cells["Gates"], cells["Quality"], f"{past.accuracy.passed}/{past.accuracy.n}"],
                note=", ".join(filter(None, (utc(past.started_at), run, baseline, cells["Notes"]))),
                pooled=not age,
                verdict=past.verdict,
            )
        )
    caption = "This suite's accuracy, newest first. Its cases may have changed in between."
    return Forest("History", caption, ("version", "gates", "quality", "passed", "accuracy"), rows, "rate")


def _scope(kind: str, name: str) -> str:
    return one_line(f"{kind} {name}", 500)


def _rooms(report: SuiteReport) -> dict[bool, int]:
    return rooms_for([case.status != "pass" for case in report.cases for _ in case.answers])


def _key(case: CaseResult, attempt: Attempt) -> object:
    return attempt.run_id or (case.id, attempt.repeat)


def _sides(report: SuiteReport) -> dict[object, Side]:
    rooms = _rooms(report)
    return {_key(c, each): _side(c, each, rooms[c.status != "pass"]) for c in report.cases for each in c.answers}


def _row(case: CaseResult, sides: Mapping[object, Side], room: int, report: SuiteReport) -> Row:
    keeps = {
        FAILURES: case.status != "pass",
        REGRESSIONS: case.previous == "pass" and case.status == "fail" and case.id not in report.flaky,
        GATES: case_passed(case, is_gate) is False,
        UNDECIDED: case.status == "undecided",
        ERRORS: case.status == "error",
    }
    notes = {
        "gate failed": keeps[GATES],
        f"{case.previous} in the baseline": case.previous not in (None, case.status),
    }
    notes |= {"edited": case.edited, "flaky": case.id in report.flaky}
    given = {"Input": case.input, "Expected": case.expected}
    passes = f" {sum(bool(attempt.passed) for attempt in case.attempts)}/{case.repeats}" * (case.repeats > 1)
    why = "" if case.status == "pass" else ": ".join(filter(None, text.trouble(case)[1:]))
    return Row(
        id=row_id(case.id),
        case=one_line(case.id, 500),
        note=", ".join(note for note, applies in notes.items() if applies),
        scopes=[*(_scope("tag", tag) for tag in case.tags), *(_scope("criterion", c.criterion) for c in case.checks)],
        filters=[name for name, kept in keeps.items() if kept],
        whole=Side(arm="", status=case.status, label=case.status + passes, why=one_line(why, 120)),
        given=[
            Passage(heading=heading, text=cut(shown, room)) for heading, shown in given.items() if shown is not None
        ],
        sides=[sides[_key(case, attempt)] for attempt in case.answers],
    )


def _side(case: CaseResult, attempt: Attempt, room: int) -> Side:
    status = "error" if attempt.outcome == "error" else _status(attempt.passed)
    facts = [duration(attempt.duration_ms / 1000) if attempt.duration_ms >= 1000 else f"{attempt.duration_ms} ms"]
    if attempt.tokens_in is not None:
        facts.append(plural(attempt.tokens_in + (attempt.tokens_out or 0), "token"))
    if attempt.cost_usd:
        facts.append(money(attempt.cost_usd))
    if attempt.run_id:
        facts.append(f"run {attempt.run_id[:8]}")
    notes = [attempt.reason, *(f"An earlier try was dropped: {why}" for why in attempt.retries)]
    graded = zip(case.checks, attempt.grades, strict=False)  # There are no grades without an answer.
    return Side(
        arm="rerun" if attempt.repeat > case.repeats else f"repeat {attempt.repeat}" * (case.repeats > 1),
        status=status,
        label=status if attempt.outcome == "answered" else attempt.outcome,
        facts=facts,
        notes=[cut(note, room) for note in notes if note],
        marks=[_mark(check, grade, room // len(case.checks)) for check, grade in graded],
        passages=[Passage(heading="Output", text=cut(attempt.output, room))],
    )


def _mark(check: Check, grade: Graded, room: int) -> GradeView:
    notes = {
        check.type: check.type != check.criterion,
        "hard gate": check.gate,
        f"{grade.score or 0:g} of 5": grade.score is not None,
        "labelled in review": grade.labelled,
        "the judge may not decide this": grade.passed is None and grade.judge_passed is not None,
        plural(grade.malformed, "malformed vote"): grade.malformed,
        f"cut from the judge's input: {grade.cut}": grade.cut,
    }
    return mark(check.criterion, check.asks, _status(grade.passed), notes, grade.evidence, room)


def _status(passed: bool | None) -> Status:
    return "undecided" if passed is None else "pass" if passed else "fail"
