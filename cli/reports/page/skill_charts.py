"""The figures and plots of a skill eval. No I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from cli.reports import gaps, text
from cli.reports.gaps import PASS_RATE, SCORE, Gap, compared, deciding
from cli.reports.page.model import ChartBar, ChartRow, Figure, Forest, Panel, Tile
from cli.reports.summary import Grid, ReportSection
from cli.text import duration, money, one_line, plural, utc
from cli.verdicts import footprint
from cli.verdicts.gates.breaks import BROKEN_FALL
from cli.verdicts.plan import BASE, WITH, WITHOUT
from protocol.reports.skills import ArmReport, Result


class Dated(NamedTuple):
    suite_run_id: str
    started_at: float
    result: Result


_FIGURES: dict[str, tuple[Callable[[ArmReport], float | None], Callable[[float], str]]] = {
    "Cost": (lambda arm: arm.cost_usd.mean, money),
    "Tokens": (lambda arm: arm.tokens.mean, "{:,.0f}".format),
    "Turns": (lambda arm: arm.turns.mean, "{:.1f}".format),
    "Time": (lambda arm: arm.wall_seconds.mean, duration),
}
PASSES_PLOTTED = 10
_BAR_NAMES = {WITHOUT: "min_delta", BASE: "max_regression"}


def case_scope(result: Result, case: str) -> str:
    return one_line(f"{case}, of {text.subject(result)}", 500)


def panel_of(section: ReportSection, result: Result, max_regression: float | None, history: Sequence[Dated]) -> Panel:
    """`history` starts with this result, and goes back in time."""
    facts = [f"{result.gate} gate", f"repo {result.repo}", f"version {result.skill_version[:8]}"]
    facts += [f"base {result.base_version[:8]}"] if result.base_version else []
    return Panel(
        section=section,
        facts=facts,
        tiles=_tiles(result),
        cautions=result.notes,
        forests=[plot for plot in (*_plots(result, _bar(result, max_regression)), _triggering(result)) if plot.rows],
        comparisons=[found for label in _FIGURES if (found := _comparison(result, label))],
        history=_history(history) if len(history) > 1 else None,
        checks=Grid(text.check_columns(result), text.check_rows(result)),
    )


def overview(sections: Sequence[ReportSection], max_regressions: Mapping[int, float]) -> Forest:
    rows = []
    for place, section in enumerate(sections, 1):
        kinds = [finding.kind for finding in section.result.findings] if section.result else []
        if place > PASSES_PLOTTED and section.verdict == "pass" and footprint.KIND not in kinds:
            continue
        row = Figure("", None, None, ["-"] * 4, instead="not run")
        if result := section.result:
            row = _decided(result, _bar(result, max_regressions.get(id(result))))
            cells = [*row.cells, text.figure(result.load_rate, ".0%"), text.figure(result.token_change, "+.0%")]
            cause = "" if result.compared else text.leading_cause(result)
            row = row._replace(cells=cells, note=f"{row.note} {cause}".strip())
        row = row._replace(fell=section.verdict in ("fail", "worse"), link=f"result-{place}", pooled=True)
        rows.append(row._replace(label=section.title, verdict=section.verdict, label_of_verdict=section.label))
    caption = "The figure that decided each, with its 95% interval. A dashed line is the gate's threshold."
    caption += f" {len(sections) - len(rows)} more passed, and are listed below." * (len(rows) < len(sections))
    return Forest("All results", caption, ("result", "tested", "control", "loaded", "tokens", "difference"), rows)


def _decided(result: Result, bar: float | None) -> Figure:
    gap = deciding(result)
    note = f"The {gap.measure}{f' in {gap.case}' * bool(gap.case)}, against {result.control}."
    return Figure(
        gap.case,
        gap.value,
        gap.interval,
        [text.figure(gap.now, ".2f"), text.figure(gap.before, ".2f")],
        note if result.control_key == BASE and gap.value is not None else "",
        bar=None if gap.case else bar,
        instead="no fall seen" if result.effect == "neither" else "unknown" if compared(result) else "loading only",
    )


def _bar(result: Result, max_regression: float | None) -> float | None:
    if result.control_key == WITHOUT:
        return result.min_delta
    return None if max_regression is None else -max_regression


def _plots(result: Result, bar: float | None) -> Iterator[Forest]:
    """The first shows the figure that decided."""
    gap = deciding(result)
    if gap.measure not in (SCORE, PASS_RATE):
        row = _decided(result, None)._replace(fell=True, scope=case_scope(result, gap.case))
        columns = ("case", result.tested, result.control, "change")
        yield Forest("The check that fell", "How often it passed, with a 95% interval.", columns, [row])
    if result.control_key == BASE and gap.value is None:
        yield _scores(result)
    elif result.control_key == BASE:
        yield from (_by_case(result, BASE, bar, measure) for measure in gaps.measures(result))
    if result.delta is not None or result.control_key == WITHOUT:
        yield _by_case(result, WITHOUT, result.min_delta, SCORE)


def _cell(result: Result, arm: ArmReport, measure: str) -> str:
    if not arm.trials:
        return "not run"
    return f"{arm.score_mean:.2f}" if measure == SCORE and gaps.has_part_marks(result) else f"{arm.passed}/{arm.trials}"


def _figure(label: str, gap: Gap, cells: Sequence[str], bar: float | None) -> Figure:
    fell = gap.value is not None and (gap.value <= -BROKEN_FALL or (gap.interval is not None and gap.interval[1] < 0))
    return Figure(label, gap.value, gap.interval, cells, bar=bar, fell=fell, instead="not compared")


def _by_case(result: Result, other: str, bar: float | None, measure: str) -> Forest:
    rows, whole, cases = [], gaps.overall(result, other, measure), compared(result)
    for case in cases:
        cells = [_cell(result, case.arms()[key], measure) for key in (WITH, other)]
        gap = whole if len(cases) == 1 else gaps.gap([case], other, measure)
        if (decided := deciding(result)).case == case.case and (other, measure) == (BASE, decided.measure):
            gap = decided
        row = _figure(case.case, gap, cells, bar)
        rows.append(row._replace(note=case.flag or "", scope=case_scope(result, case.case)))
    rows.sort(key=lambda row: (not row.fell, row.value is None))
    if len(rows) > 1 and whole.value is not None:
        totals = [f"{whole.now:.2f}", f"{whole.before:.2f}"]
        rows.append(_figure("These cases", whole, totals, bar)._replace(pooled=True))
    if other == WITHOUT and result.clustered_ci:
        rows.append(Figure("Cases like them", result.delta, result.clustered_ci, ("", ""), pooled=True, bar=bar))
    title = f"Change in {measure} by case" if other == BASE else "Delta by case"
    caption = (
        f"The {measure} {text.in_arm(result, WITH)} minus that {text.in_arm(result, other)}, with its 95% interval."
    )
    columns = ("case", result.tested, result.arm_name(other), "change" if other == BASE else "delta")
    return Forest(title, caption, columns, rows, bar_name=_BAR_NAMES[other])


def _scores(result: Result) -> Forest:
    """A change can be cleared on its own scores."""
    rows = []
    for case in sorted(compared(result), key=lambda case: case.with_skill.score_mean or 0):
        cells = [_cell(result, case.arms()[key], SCORE) for key in (WITH, BASE)]
        rows.append(Figure(case.case, case.with_skill.score_mean, None, cells, scope=case_scope(result, case.case)))
    caption = f"The mean score {text.in_arm(result, WITH)}, lowest first."
    return Forest("Score by case", caption, ("case", result.tested, result.control, "score"), rows, "rate")


def _triggering(result: Result) -> Forest:
    rows = [
        Figure(
            case.prompt or case.case,
            arm.pass_rate,
            arm.pass_rate_ci,
            cells=[f"{arm.loaded}/{arm.trials}", f"{arm.passed}/{arm.trials}"],
            note=case.case if case.prompt else "",
            scope=case_scope(result, case.case),
            fell=arm.passed < arm.trials,
        )
        for case in sorted(result.cases, key=lambda case: case.with_skill.pass_rate or 0)
        if len(case.arms()) == 1 and (arm := case.with_skill)
    ]
    caption = "How often the skill was rightly loaded, or rightly left alone: worst first."
    return Forest("Triggering", caption, ("prompt", "loaded", "right", "rate"), rows, "rate")


def _tiles(result: Result) -> list[Tile]:
    gap, tiles, other = deciding(result), [], result.control_key
    cases = [case for case in compared(result) if gap.case in ("", case.case)]
    measure = gap.measure if gap.measure in (SCORE, PASS_RATE) else "pass rate of the check"
    if gap.interval:
        label = f"{'Change' if other == BASE else 'Delta'} in {measure}" + f", in {gap.case}" * bool(gap.case)
        tiles.append(Tile(label, f"{gap.value:+z.2f}", "95% interval {:+z.2f} to {:+z.2f}".format(*gap.interval)))
    for key, value in ((WITH, gap.now), (other, gap.before)):
        if value is not None:
            arms = [case.arms()[key] for case in cases]
            note = f"{sum(arm.passed for arm in arms)} of {plural(sum(arm.trials for arm in arms), 'trial')} passed"
            tiles.append(Tile(f"{measure.capitalize()} {text.in_arm(result, key)}", f"{value:.2f}", note))
    if (found := result.trigger) and found.recall is not None:
        note = (
            f"loaded in {found.rightly_loaded} of {plural(found.rightly_loaded + found.missed, 'trial')} meant for it"
        )
        tiles.append(Tile("Recall", f"{found.recall:.0%}", note))
    elif result.load_rate is not None:
        tiles.append(Tile("Skill loaded", f"{result.load_rate:.0%}", "of the trials meant for it"))
    if found and found.precision is not None:
        loads = plural(found.rightly_loaded + found.wrongly_loaded, "load")
        tiles.append(Tile("Precision", f"{found.precision:.0%}", f"{found.rightly_loaded} of {loads} called for"))
    spent = [plural(result.rounds, "round")] + [f"{result.reused} more reused"] * bool(result.reused)
    spent += [f"{result.errors} in error"] * bool(result.errors)
    return [*tiles, Tile("Agent runs", f"{result.runs:,}", ", ".join(spent))]


def _comparison(result: Result, label: str) -> ChartRow | None:
    """Over the cases that have the figure in every arm, so that the arms are alike in all else."""
    read, write = _FIGURES[label]
    by_case = [{name: read(arm) for name, arm in case.arms().items()} for case in compared(result)]
    known = [figures for figures in by_case if None not in figures.values()]
    if not known:
        return None
    means = {name: fmean(figures[name] or 0.0 for figures in known) for name in known[0]}
    longest, against = max(means.values()), means[result.control_key]
    change = f"{means[WITH] / against - 1:+z.0%}" if against else ""
    bars = [
        ChartBar(result.arm_name(name), mean / longest if longest else 0.0, write(mean)) for name, mean in means.items()
    ]
    return ChartRow(label, "same" if change == "+0%" else change, bars)


def _history(history: Sequence[Dated]) -> Forest:
    rows = []
    for age, (suite_run_id, started_at, result) in enumerate(history):
        row = _decided(result, _bar(result, None))
        base = f"against its base {(result.base_version or '')[:8]}" if result.control_key == BASE else ""
        run = f"run {suite_run_id[:8]}" if age else "this run"
        model = result.model if result.model != history[0].result.model else ""
        note = ", ".join(filter(None, (utc(started_at), run, model, row.label and f"in {row.label}", base)))
        label = f"version {result.skill_version[:8]}"
        rows.append(row._replace(label=label, note=note, pooled=not age, verdict=result.verdict))
    caption = "This skill on this target, newest first. Its cases may have changed in between."
    return Forest("History", caption, ("version", "tested", "control", "delta"), rows, bar_name=_BAR_NAMES[WITHOUT])
