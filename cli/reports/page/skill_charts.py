"""The figures and plots of a skill eval. No I/O."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from cli.reports import text
from cli.reports.page.model import ChartBar, ChartRow, Figure, Forest, Panel, Tile
from cli.reports.page.render import utc
from cli.reports.summary import Grid, section_of
from cli.statistics import Moments, difference, wilson
from cli.text import duration, money, one_line, plural
from cli.verdicts.gates.breaks import BROKEN_FALL
from cli.verdicts.plan import BASE, WITH, WITHOUT
from protocol.reports import Interval
from protocol.reports.skills import ArmReport, CaseReport, Result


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
SCORE, PASS_RATE = "mean score", "pass rate"
_BAR_NAMES = {WITHOUT: "min_delta", BASE: "max_regression"}


def case_scope(result: Result, case: str) -> str:
    return one_line(f"{case}, of {text.subject(result)}", 500)


def panel_of(result: Result, max_regression: float | None, history: Sequence[Dated]) -> Panel:
    """`history` starts with this result, and goes back in time."""
    facts = [f"{result.gate} gate", f"adapter {result.adapter}", f"repo {result.repo}"]
    facts.append(f"version {result.skill_version[:8]}")
    if result.base_version:
        facts.append(f"base {result.base_version[:8]}")
    forests = []
    if result.control_key == BASE:
        forests = [_by_case(result, BASE, _bar(result, max_regression), measure) for measure in _measures(result)]
    if result.delta is not None or not forests:
        forests.append(_by_case(result, WITHOUT, result.min_delta, SCORE))
    forests = [*(forests if _compared(result) else ()), *filter(None, [_triggering(result)])]
    return Panel(
        section=section_of(result),
        facts=facts,
        tiles=_tiles(result),
        cautions=result.notes,
        forests=forests,
        comparisons=[found for label in _FIGURES if (found := _comparison(result, label))],
        history=_history(history) if len(history) > 1 else None,
        checks=Grid(text.check_columns(result), text.check_rows(result)),
    )


def overview(results: Sequence[Result], max_regressions: Sequence[float | None]) -> Forest:
    places = {id(result): number for number, result in enumerate(results)}
    rows = []
    for result in text.worst_first(results):
        value, interval = _effect(result, result.control_key, _measures(result)[0])
        rows.append(
            Figure(
                text.title(result),
                value,
                interval,
                cells=[
                    *_arm_cells(result),
                    text.figure(result.load_rate, ".0%"),
                    text.figure(result.token_change, "+.0%"),
                ],
                note=" ".join(
                    filter(None, ["Against its base." * (result.control_key == BASE), text.leading_cause(result)])
                ),
                pooled=True,
                verdict=text.verdict_of(result),
                link=f"result-{places[id(result)] + 1}",
                bar=_bar(result, max_regressions[places[id(result)]]),
                fell=_fell(value, interval),
            )
        )
    caption = "Worst first, with 95% intervals. The dashed line is the gate's threshold."
    columns = ("skill and target", WITH, _others(results), "loaded", "tokens", "delta")
    return Forest("All results", caption, columns, rows)


def _others(results: Sequence[Result]) -> str:
    return " or ".join(sorted({result.control_key for result in results}, reverse=True))


def _bar(result: Result, max_regression: float | None) -> float | None:
    if result.control_key == WITHOUT:
        return result.min_delta
    return None if max_regression is None else -max_regression


def _compared(result: Result) -> list[CaseReport]:
    """The other cases only test when the skill is loaded, and have one arm."""
    return [case for case in result.cases if len(case.arms()) > 1]


def _arms(result: Result, name: str) -> list[ArmReport]:
    return [arms[name] for case in _compared(result) if name in (arms := case.arms())]


def _passes(arms: Sequence[ArmReport]) -> tuple[int, int]:
    return sum(arm.passed for arm in arms), sum(arm.trials for arm in arms)


def _fraction(arms: Sequence[ArmReport]) -> str:
    return "{}/{}".format(*_passes(arms))


def _has_part_marks(result: Result) -> bool:
    return any(abs(arm.points - arm.passed) > 1e-6 for case in _compared(result) for arm in case.arms().values())


def _mean_score(arms: Sequence[ArmReport]) -> float | None:
    means = [arm.score_mean for arm in arms if arm.score_mean is not None]
    return fmean(means) if means else None


def _cell(result: Result, arms: Sequence[ArmReport], measure: str = SCORE) -> str:
    return text.figure(_mean_score(arms), ".2f") if measure == SCORE and _has_part_marks(result) else _fraction(arms)


def _arm_cells(result: Result) -> list[str]:
    return [_cell(result, _arms(result, name), _measures(result)[0]) for name in (WITH, result.control_key)]


def _measures(result: Result) -> list[str]:
    """What the gate watches, with the one that fell further first. Without part marks they are the same."""
    if result.control_key != BASE or not _has_part_marks(result):
        return [SCORE]
    return sorted((SCORE, PASS_RATE), key=lambda measure: _effect(result, BASE, measure)[0] or 0)


def _fell(value: float | None, interval: Interval | None) -> bool:
    return value is not None and (value <= -BROKEN_FALL or (interval is not None and interval[1] < 0))


def _effect(result: Result, other: str, measure: str = SCORE) -> tuple[float | None, Interval | None]:
    if other == WITHOUT:
        return result.delta, result.delta_ci
    return _gap(_arms(result, WITH), _arms(result, other), measure)


def _gap(
    tested: Sequence[ArmReport], others: Sequence[ArmReport], measure: str
) -> tuple[float | None, Interval | None]:
    def sample(arm: ArmReport) -> Moments:
        if measure == PASS_RATE:
            return Moments(arm.trials, arm.passed / arm.trials, arm.passed * (1 - arm.passed / arm.trials))
        return Moments(arm.trials, arm.score_mean or 0.0, (arm.score_sd or 0.0) ** 2 * (arm.trials - 1))

    if not others or not all(arm.trials for arm in (*tested, *others)):
        return None, None
    gap = difference([(sample(first), sample(second)) for first, second in zip(tested, others, strict=True)])
    return round(gap.mean, 12) + 0.0, gap.interval()


def _by_case(result: Result, other: str, bar: float | None, measure: str) -> Forest:
    rows, whole = [], _effect(result, other, measure)
    for case, tested, against in zip(_compared(result), _arms(result, WITH), _arms(result, other), strict=True):
        cells, scope = [_cell(result, [arm], measure) for arm in (tested, against)], case_scope(result, case.case)
        effect = whole if len(_compared(result)) == 1 else _gap([tested], [against], measure)
        rows.append(Figure(case.case, *effect, cells, case.flag or "", scope=scope, bar=bar, fell=_fell(*effect)))
    if len(rows) > 1:
        totals = [_cell(result, _arms(result, name), measure) for name in (WITH, other)]
        rows.append(Figure("These cases", *whole, totals, pooled=True, bar=bar, fell=_fell(*whole)))
    if other == WITHOUT and result.clustered_ci:
        rows.append(Figure("Cases like them", result.delta, result.clustered_ci, ("", ""), pooled=True, bar=bar))
    if other == BASE:
        title, caption = f"Change in {measure} by case", f"The {measure} of this version minus that of its base"
    elif result.compared:
        title, caption = "Delta by case", f"The mean score of {result.tested} minus that of the control"
    else:
        title, caption = "Delta by case", "The mean score with the skill minus that without it"
    columns = ("case", result.tested, result.arm_name(other), "change" if other == BASE else "delta")
    return Forest(title, f"{caption}, with its 95% interval.", columns, rows, bar_name=_BAR_NAMES[other])


def _triggering(result: Result) -> Forest | None:
    rows = [
        Figure(
            case.case,
            case.with_skill.pass_rate,
            case.with_skill.pass_rate_ci,
            cells=[f"{case.with_skill.loaded}/{case.with_skill.trials}", _fraction([case.with_skill])],
            scope=case_scope(result, case.case),
        )
        for case in result.cases
        if len(case.arms()) == 1
    ]
    caption = "How often the skill was rightly loaded, or rightly left alone. These cases have no part in the delta."
    return Forest("Triggering", caption, ("case", "loaded", "right", "rate"), rows, "rate") if rows else None


def _tiles(result: Result) -> list[Tile]:
    other, measure = result.control_key, _measures(result)[0]
    value, interval = _effect(result, other, measure)
    tiles = [
        Tile(
            f"Change in {measure}" if other == BASE else "Delta in mean score",
            "unknown" if value is None else f"{value:+z.2f}",
            f"95% interval {interval[0]:+z.2f} to {interval[1]:+z.2f}" if interval else "no trials to compare",
        )
    ]
    for name in (WITH, other):
        (passed, trials), label = _passes(_arms(result, name)), text.in_arm(result, name)
        if trials and measure == SCORE and _has_part_marks(result):
            tiles.append(
                Tile(f"Mean score {label}", _cell(result, _arms(result, name)), f"{passed} of {trials} passed")
            )
        elif span := wilson(passed, trials):
            note = f"{passed} of {trials}; {span[0]:.0%} to {span[1]:.0%}"
            tiles.append(Tile(f"Passed {label}", f"{passed / trials:.0%}", note))
    if result.load_rate is not None:
        tiles.append(Tile("Skill loaded", f"{result.load_rate:.0%}", "of the trials meant for it"))
    if (found := result.trigger) and found.precision is not None:
        loads = f"{found.rightly_loaded} of {plural(found.rightly_loaded + found.wrongly_loaded, 'load')}"
        tiles.append(Tile("Loads that were called for", f"{found.precision:.0%}", loads))
    spent = [plural(result.rounds, "round")] + [f"{result.reused} more reused"] * bool(result.reused)
    spent += [f"{result.errors} in error"] * bool(result.errors)
    return [*tiles, Tile("Agent runs", f"{result.runs:,}", ", ".join(spent))]


def _comparison(result: Result, label: str) -> ChartRow | None:
    """Over the cases that have the figure in every arm, so that the arms are alike in all else."""
    read, write = _FIGURES[label]
    by_case = [{name: read(arm) for name, arm in case.arms().items()} for case in _compared(result)]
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
        base = f"against its base {(result.base_version or '')[:8]}" if result.control_key == BASE else ""
        run = f"run {suite_run_id[:8]}" if age else "this run"
        model = result.model if result.model != history[0].result.model else ""
        rows.append(
            Figure(
                f"version {result.skill_version[:8]}",
                *_effect(result, result.control_key, _measures(result)[0]),
                cells=_arm_cells(result),
                note=", ".join(filter(None, (utc(started_at), run, model, base))),
                pooled=not age,
                verdict=result.verdict,
                bar=None if base else result.min_delta,
            )
        )
    caption = "This skill on this target, newest first. Its cases may have changed in between."
    columns = ("version", WITH, _others([dated.result for dated in history]), "delta")
    return Forest("History", caption, columns, rows, bar_name=_BAR_NAMES[WITHOUT])
