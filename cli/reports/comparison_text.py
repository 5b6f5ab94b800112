"""The report of `eval compare` in the terminal: a row for each candidate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from cli.reports.text import closing_lines, compared_lines, figure
from cli.terminal import show, show_table, show_verdict, show_wrapped
from cli.text import plural
from cli.verdicts.comparisons import in_words
from protocol.reports.skills import Compared, SkillReport

_OF_A_SECTION = {"worse": "carries the lift", "better": "does harm"}


def show_comparisons(report: SkillReport) -> None:
    show_verdict(report.verdict, report.reason)
    for target, group in groupby(report.comparisons, lambda each: each.target):
        comparisons, results = list(group), [result for result in report.results if result.target == target]
        header, *rows = _rows(comparisons)
        show(f"\nAgainst {comparisons[0].control}, on {target}:\n")
        show_table(header, rows, "  ")
        show()
        findings = (f"{r.compared.tested}: {each.message}" for r in results if r.compared for each in r.findings)
        # A note on one pair alone is in `eval show`.
        notes = (note for first in results[:1] for note in first.notes if all(note in r.notes for r in results))
        for line in (*_lines(comparisons), *findings, *notes):
            show_wrapped(line, "  ")
    reused = " Stored trials of the same comparison were reused." if any(r.reused for r in report.results[:1]) else ""
    show(f"\n{plural(sum(result.runs for result in report.results), 'agent run')}.{reused}")
    for line in closing_lines(report):
        show_wrapped(line)


def _rows(comparisons: Sequence[Compared]) -> Iterator[Sequence[str]]:
    """The first is the header."""
    by_section = comparisons[0].section is not None
    first = ("section left out", "size") if by_section else ("candidate",)
    yield (*first, "verdict", "delta", "possible loss" if by_section else "interval", "trials", "tokens a trial")
    for each in sorted(comparisons, key=lambda each: (each.delta or 0) * (1 if by_section else -1)):
        name = (each.section or "", f"~{each.section_tokens:,} tokens") if by_section else (each.tested,)
        known = each.tokens is not None and each.control_tokens is not None
        verdict = in_words(each.verdict, by_section=by_section)
        interval = f"{each.delta_ci[0]:+.2f} to {each.delta_ci[1]:+.2f}" if each.delta_ci else "-"
        yield (
            *name,
            _OF_A_SECTION.get(verdict, verdict) if by_section else verdict,
            "-" if each.delta is None else f"{each.delta:+.2f}",
            figure(each.possible_loss, ".2f") if by_section else interval,
            str(each.trials),
            f"{(each.tokens or 0) - (each.control_tokens or 0):+,.0f}" if known else "-",
        )


def _lines(comparisons: Sequence[Compared]) -> list[str]:
    """What to make of one target's table."""
    verdicts = Counter(each.verdict for each in comparisons)
    lines = [f"{each.tested}: {line}" for each in comparisons for line in (f"{each.reason}.", *compared_lines(each))]
    if len(comparisons) > 1:
        lines.append("The intervals and verdicts allow for the number of comparisons, and hold for these cases.")
    if comparisons[0].section is None:
        if verdicts["better"] > 1:
            lines.append(
                "The better ones were not tested against each other. To do that, make one of them the control."
            )
    elif verdicts["same"] == len(comparisons):
        lines.append("No single section is seen to matter. Each may add little, or they may repeat each other.")
    elif verdicts["same"] > 1:
        lines.append("Each was left out alone, and two can stand in for each other: compare again after you cut any.")
    return lines
