"""What a reviewer sees of the merge gate: the words of the commit status, and the comment."""

from collections.abc import Iterator

from cli.reports import text
from cli.reports.markdown import escape, marked, table, within_limit
from cli.reports.summary import Grid
from cli.text import money, plural
from protocol.reports import Verdict
from protocol.reports.skills import Result, SkillReport

MAX_CHECKS = 5  # Shown for each skill.

_MOST_TELLING_FIRST = ("fail", "inconclusive", "partial")


def headline(report: SkillReport) -> tuple[Verdict, str]:
    """A decided failure outranks unfinished work. The names come first, since a forge cuts the rest."""
    results = _in_order(report)
    if not results or (results[0].verdict == "pass" and report.verdict != "pass"):
        return report.verdict, report.reason
    first = results[0]
    names = ", ".join(dict.fromkeys(result.skill for result in results if result.verdict == first.verdict))
    verdict = "fail" if first.verdict == "fail" else report.verdict
    if first.verdict == "pass" and len(results) > 1:
        return verdict, names
    return verdict, f"{names}: {first.reason}"


def comment(report: SkillReport) -> str:
    results = _in_order(report)
    rows: list[tuple[str, ...]] = [
        (each.skill, each.verdict, each.model or each.target, str(each.runs + each.reused), each.reason)
        for each in results
    ]
    rows += [(each.skill, "not measured", "", "0", each.reason) for each in report.not_measured]
    cost = money(report.cost_usd) if report.cost_usd is not None else f"at least {money(report.known_cost_usd)}"
    runs, reused = sum(each.runs for each in results), sum(each.reused for each in results)
    blocks = [
        f"## {marked(headline(report)[0])}: skill evals",
        f"{plural(runs, 'agent run')} and {reused} reused. Cost: {escape(cost)}, under a cap of "
        f"{escape(money(report.max_cost_usd))}. Harness run {escape(report.suite_run_id)}.",
        escape(text.measured_line(report)),
        table(Grid(("Skill", "Verdict", "Model", "Runs", "Why"), rows)) if rows else escape(report.reason),
    ]
    for result in (result for result in results if result.verdict != "pass"):
        if lines := [*_broken_checks(result), *text.findings(result)]:
            blocks += [f"### {escape(text.title(result))}", "\n".join(f"- {escape(line)}" for line in lines)]
    return within_limit(blocks)


def _in_order(report: SkillReport) -> list[Result]:
    return sorted(report.results, key=lambda result: (*_MOST_TELLING_FIRST, result.verdict).index(result.verdict))


def _broken_checks(result: Result) -> Iterator[str]:
    """Those that fell furthest from the base, each with what its grader said of a trial that failed it."""
    falls = [
        (base.passed / base.trials - now.passed / now.trials, check, now, base)
        for check in result.checks
        if check.counted and (base := check.base) and base.trials and (now := check.with_skill).trials
    ]
    for fall, check, now, base in sorted(falls, key=lambda each: -each[0])[:MAX_CHECKS]:
        if fall > 0:
            counts = f"passed {now.passed} of {now.trials}, against {base.passed} of {base.trials} at the base"
            yield f"{check.case}: {check.check}: {counts}" + (f". Evidence: {check.evidence}" if check.evidence else "")
