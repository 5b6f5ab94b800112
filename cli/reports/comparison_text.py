"""The report of `eval compare` in words and tables. Every form of it uses these."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cli.reports.text import figure
from cli.text import money, plural
from cli.verdicts.comparisons import in_words
from protocol.reports.skills import Compared

_OF_A_SECTION = {"worse": "carries the lift", "better": "does harm"}


def label(each: Compared) -> str:
    words = in_words(each.verdict, by_section=each.section is not None)
    return words if each.section is None else _OF_A_SECTION.get(words, words)


def verdict(each: Compared) -> str:
    """That a section is needed, or does harm, is an answer and not a failure."""
    return "done" if each.section is not None and each.verdict in _OF_A_SECTION else each.verdict


def name(each: Compared) -> str:
    return each.tested if each.section is None else f"{each.section} (~{each.section_tokens:,} tokens)"


def title(each: Compared) -> str:
    subject = f"{each.tested} against {each.control}" if each.section is None else f"The section {name(each)}"
    return f"{subject} on {each.target}"


def in_order(comparisons: Sequence[Compared]) -> list[Compared]:
    """The best candidate first, or the section whose loss costs most."""
    return sorted(comparisons, key=lambda each: (each.delta or 0) * (-1 if each.section is None else 1))


def rows(comparisons: Sequence[Compared]) -> Iterator[Sequence[str]]:
    """The first is the header."""
    by_section = comparisons[0].section is not None
    first = ("section left out", "size") if by_section else ("candidate",)
    yield (*first, "verdict", "delta", "possible loss" if by_section else "interval", "trials", "tokens a trial")
    for each in in_order(comparisons):
        names = (each.section or "", f"~{each.section_tokens:,} tokens") if by_section else (each.tested,)
        known = each.tokens is not None and each.control_tokens is not None
        interval = f"{each.delta_ci[0]:+.2f} to {each.delta_ci[1]:+.2f}" if each.delta_ci else "-"
        yield (
            *names,
            label(each),
            "-" if each.delta is None else f"{each.delta:+.2f}",
            figure(each.possible_loss, ".2f") if by_section else interval,
            str(each.trials),
            f"{(each.tokens or 0) - (each.control_tokens or 0):+,.0f}" if known else "-",
        )


def answers(comparisons: Sequence[Compared]) -> list[str]:
    """What to make of one target's table."""
    verdicts, named = Counter(each.verdict for each in comparisons), dict[str, list[str]]()
    for each in in_order(comparisons) if len(comparisons) > 1 else ():
        named.setdefault(label(each), []).append(name(each))
    lines = [f"{words.capitalize()}: {', '.join(names)}." for words, names in named.items()]
    if spare := [each.section_tokens or 0 for each in comparisons if each.section and each.verdict == "same"]:
        lines.append(f"{plural(len(spare), 'section')} may be cut, to save up to about {sum(spare):,} tokens.")
    if comparisons[0].section is None:
        if verdicts["better"] > 1:
            lines.append(
                "The better ones were not tested against each other. To do that, make one of them the control."
            )
    elif verdicts["same"] == len(comparisons) > 1:
        lines.append("No single section is seen to matter. Each may add little, or they may repeat each other.")
    elif verdicts["same"] > 1:
        lines.append("Each was left out alone, and two can stand in for each other: compare again after you cut any.")
    if len(comparisons) > 1:
        lines.append("The intervals and verdicts allow for the number of comparisons, and hold for these cases.")
    return lines


def compared_lines(compared: Compared) -> list[str]:
    lines = []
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
