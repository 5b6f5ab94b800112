"""The report in words and tables, for the terminal. Markdown and JUnit use the same words."""

from collections.abc import Sequence

from cli.grading.labels.calibration import wording
from cli.terminal import show, show_table, show_verdict, show_wrapped
from cli.text import duration, money, one_line, plural
from cli.verdicts import footprint
from cli.verdicts.comparisons import in_words
from protocol.records import Trial
from protocol.reports import WORST_FIRST, Interval
from protocol.reports.skills import ArmReport, CaseReport, CheckCount, CheckTally, Compared, Move, Result, SkillReport

CASE_COLUMNS = ("case", "arm", "passed", "95% CI", "score", "delta", "turns", "tokens", "cost", "time")
OVERVIEW_COLUMNS = ("verdict", "skill", "target", "delta", "loaded", "tokens", "why")
MOST_IN_FULL = 3  # Of more results, the terminal shows a row each.


def subject(result: Result) -> str:
    name = f"{result.tested} against {result.control}" if result.compared else result.skill
    return f"{name} on {result.target}"


def title(result: Result) -> str:
    return subject(result) + (f" ({result.model})" if result.model else "")


def in_arm(result: Result, key: str) -> str:
    """As in "the score with the skill"."""
    if result.compared:
        name = result.arm_name(key)
        return name if result.compared.section and key == "with" else f"with {name}"
    if result.control_key == "base":
        return "with this version" if key == "with" else "at the base"
    return "with the skill" if key == "with" else "without it"


def case_rows(result: Result) -> list[list[str]]:
    rows = []
    for case in result.cases:
        for name, arm in case.arms().items():
            first = name == "with"
            rows.append(
                [case.case if first else "", result.arm_name(name), *_arm_cells(arm, _gain(case) if first else "")]
            )
    return rows


def _gain(case: CaseReport) -> str:
    """Against what the gate compares with."""
    if case.base and case.base.score_mean is not None and case.with_skill.score_mean is not None:
        return f"{case.with_skill.score_mean - case.base.score_mean:+.2f} on base"
    return "" if case.delta is None else f"{case.delta:+.2f}"


def check_rows(result: Result) -> list[list[str]]:
    """With one check a case, they would only repeat the cases' own counts."""
    if len(result.checks) <= len(result.cases):
        return []
    return [[check.case, check.check, *map(passes, _check_arms(result, check))] for check in result.checks]


def passes(count: CheckCount | None) -> str:
    return f"{count.passed}/{count.trials}" if count else "-"


def move_line(move: Move) -> str:
    check = one_line(move.check, 200)
    return f'In {move.case}, "{check}" {move.direction} from {passes(move.before)} to {passes(move.now)}.'


def check_columns(result: Result) -> tuple[str, ...]:
    return "case", "check", result.tested, result.control


def _check_arms(result: Result, check: CheckTally) -> tuple[CheckCount | None, ...]:
    return check.with_skill, check.arms().get(result.control_key)


def worst_first(results: Sequence[Result]) -> list[Result]:
    """One that got no trial says least, so it comes after those that did not pass."""

    def rank(result: Result) -> tuple[bool, bool, int, float]:
        has_run = bool(result.runs or result.reused)
        return result.verdict == "pass", not has_run, WORST_FIRST.index(result.verdict), _gated(result) or 0

    return sorted(results, key=rank)


def overview_rows(report: SkillReport) -> list[list[str]]:
    return [
        [
            verdict_in_words(result).upper(),
            _name(result),
            result.target,
            figure(_gated(result), "+.2f") + (" on base" if result.change is not None else ""),
            figure(result.load_rate, ".0%"),
            figure(result.token_change, "+.0%"),
            leading_cause(result),
        ]
        for result in worst_first(report.results)
    ]


def leading_cause(result: Result) -> str:
    """With what only the tested arm did beyond the workspace, which a pass must not hide."""
    causes = [finding.message for finding in result.findings if finding.kind != footprint.KIND]
    deeds = [finding.message for finding in result.findings if finding.kind == footprint.KIND]
    cause = causes[:1] or [result.reason + "." * bool(deeds)] * (result.verdict != "pass")
    return " ".join([*cause, *deeds])


def target_grid(report: SkillReport) -> tuple[list[str], list[list[str]]]:
    """A column for each target, and a row for each skill. It has no rows unless there are several targets."""
    targets = list(dict.fromkeys(result.target for result in report.results))
    skills: dict[tuple[str, str, str], dict[str, str]] = {}
    for result in worst_first(report.results) if len(targets) > 1 else ():
        cells = skills.setdefault((_name(result), result.repo, result.skill_version), {})
        cells[result.target] = f"{verdict_in_words(result)} {figure(_gated(result), '+.2f')}".removesuffix(" -")
    return ["skill", *targets], [[key[0], *(cells.get(t, "-") for t in targets)] for key, cells in skills.items()]


def _name(result: Result) -> str:
    return result.tested if result.compared else result.skill


def _gated(result: Result) -> float | None:
    return result.delta if result.change is None else result.change


def summary_lines(result: Result) -> list[str]:
    lines = []
    if result.change is not None:
        lines.append(f"The mean score changed by {result.change:+.2f} against the base.")
    elif result.delta is not None and result.delta_ci:
        line = f"Delta {result.delta:+.2f}; 95% interval {_span(result.delta_ci)} on these cases"
        lines.append(line + (f", {_span(result.clustered_ci)} on cases like them." if result.clustered_ci else "."))
    runs = plural(result.runs, "agent run") + (f", and {result.reused} reused" if result.reused else "")
    lines.append(f"{runs}.{_loads(result)}")
    if found := result.trigger:
        gating = (
            "" if found.gates or result.delta is None else " (it gates nothing without --min-recall or --min-precision)"
        )
        lines.append(f"Triggering: {found.verdict}{gating}: {found.reason}.")
        for words, cases in (("Missed in", found.missed_in), ("Wrongly loaded in", found.wrongly_loaded_in)):
            lines += [f"{words}: {', '.join(cases)}."] if cases else []
    if result.footprint:
        lines.append(footprint.footprint_line(result.footprint, {k: in_arm(result, k) for k in result.footprint}))
    return [*lines, *(compared_lines(result.compared) if result.compared else ()), *result.notes]


def compared_lines(compared: Compared) -> list[str]:
    lines = list(map(move_line, compared.moved))
    if compared.control_target and compared.score is not None:
        mine, theirs = (
            "no trial passed, or its cost is unknown" if usd is None else f"a success costs {money(usd)}"
            for usd in (compared.cost_per_success_usd, compared.control_cost_per_success_usd)
        )
        lines.append(
            f"On {compared.target} it scores {compared.score:.2f}, and {mine}. "
            f"The control, {compared.control}, scores {figure(compared.control_score, '.2f')}, and {theirs}."
        )
    if compared.verdict == "same" and compared.possible_loss is not None:
        lines.append(f"No large loss was seen. A loss of up to {compared.possible_loss:.2f} remains possible.")
    if (now := compared.trigger) and (before := compared.control_trigger):
        pairs = {"Recall": (now.recall, before.recall), "Precision": (now.precision, before.precision)}
        said = (f"{name} {figure(a, '.0%')}, against {figure(b, '.0%')}." for name, (a, b) in pairs.items())
        trials = now.rightly_loaded + now.wrongly_loaded + now.missed + now.rightly_left
        lines.append(f"{' '.join(said)} That is from {plural(trials, 'trial')}.")
    return lines


def _loads(result: Result) -> str:
    """As in `load_rate`, the trials that should not load the skill are left out."""
    unwanted = result.trigger.wrongly_loaded + result.trigger.rightly_left if result.trigger else 0
    trials = sum(case.with_skill.trials for case in result.cases) - unwanted
    if result.load_rate is None or not trials:
        return ""
    meant = " meant for it" if unwanted else ""
    return f" The skill was loaded in {round(result.load_rate * trials)} of {plural(trials, 'trial')}{meant}."


def closing_lines(report: SkillReport) -> list[str]:
    lines = [f"Not measured: {item.skill} ({item.reason})" for item in report.not_measured]
    lines += ["The run cannot pass while a skill or its suite does not load."] * any(
        i.is_broken for i in report.not_measured
    )
    cost = money(report.cost_usd)
    if report.cost_usd is None and report.known_cost_usd:
        cost = f"at least {money(report.known_cost_usd)} (a part is unknown)"
    if report.judge:
        measured = {result.skill: result.judge_calibration for result in report.results}
        if not any(measured.values()):
            lines.append(f"Judge: {report.judge}, not calibrated.")
        else:
            lines += [
                f"Judge on {k}: {report.judge}, {wording(c) if c else 'not calibrated'}." for k, c in measured.items()
            ]
    return [*lines, f"Cost: {cost}."]


def verdict_of(result: Result) -> str:
    return result.compared.verdict if result.compared and result.verdict != "partial" else result.verdict


def verdict_in_words(result: Result) -> str:
    if result.compared and result.verdict != "partial":
        return in_words(result.compared.verdict, by_section=bool(result.compared.section))
    return result.verdict


def show_report(report: SkillReport, *, in_full: bool = False) -> None:
    if len(report.results) != 1:
        show_verdict(report.verdict, report.reason)
        show()
        for columns, rows in ((OVERVIEW_COLUMNS, overview_rows(report)), target_grid(report)):
            if rows:
                show_table(columns, rows, "  ")
                show()
    for result in worst_first(report.results) if in_full or len(report.results) <= MOST_IN_FULL else ():
        _show_result(result)
    for line in closing_lines(report):
        show_wrapped(line)


def _show_result(result: Result) -> None:
    show_verdict(verdict_in_words(result), f"{title(result)}: {result.reason}")
    show()
    for finding in result.findings:
        show_wrapped(finding.message, "  * ")
    for columns, rows in ((CASE_COLUMNS, case_rows(result)), (check_columns(result), check_rows(result))):
        if rows and (result.runs or result.reused):
            if result.findings or columns != CASE_COLUMNS:
                show()
            show_table(columns, rows, "  ")
    show()
    for line in summary_lines(result):
        show_wrapped(line, "  ")
    show()


def show_trials(report: SkillReport, trials: Sequence[Trial]) -> None:
    # A comparison's candidates are all in one measurement.
    titles = list(dict.fromkeys(each.target for each in report.comparisons)) or list(map(title, report.results))
    for number, name in enumerate(titles):
        own = sorted((t for t in trials if t.measurement == number), key=lambda t: (t.case, t.arm, t.trial, t.attempt))
        rows = [
            (
                t.run_id[:8],
                t.case,
                t.arm,
                t.trial,
                t.outcome,
                figure(t.score, ".2f"),
                t.tokens,
                why_not_passed(t),
            )
            for t in own
        ]
        show(f"\nTrials of {name}:")
        show_table(("run", "case", "arm", "trial", "outcome", "score", "tokens", "why not passed"), rows, "  ")


def why_not_passed(trial: Trial, limit: int = 80) -> str:
    failed = (f"{grade.type}: {grade.evidence}" for grade in trial.graders if grade.counted and grade.passed is False)
    return one_line(trial.reason or next(failed, ""), limit)


def _arm_cells(arm: ArmReport, delta: str) -> list[str]:
    return [
        f"{arm.passed}/{arm.trials}",
        f"{arm.pass_rate_ci[0]:.0%}-{arm.pass_rate_ci[1]:.0%}" if arm.pass_rate_ci else "-",
        figure(arm.score_mean, ".2f"),
        delta,
        figure(arm.turns.mean, ".1f"),
        figure(arm.tokens.mean, ",.0f"),
        "-" if arm.cost_usd.mean is None else money(arm.cost_usd.mean),
        duration(arm.wall_seconds.mean),
    ]


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _span(interval: Interval) -> str:
    return f"{interval[0]:+.2f} to {interval[1]:+.2f}"
