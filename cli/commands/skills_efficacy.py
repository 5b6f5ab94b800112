import argparse
from collections.abc import Sequence
from pathlib import Path

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.files import decode_lines
from cli.skills.efficacy import (
    MIN_EACH_SIDE,
    MIN_RUNS,
    OTHERS,
    RATES,
    Contrast,
    ExposureCounts,
    SkillEfficacy,
    efficacy,
)
from cli.terminal import show, show_fields, show_table
from cli.text import plural, table
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.messages.efficacy import (
    EFFICACY_DAYS,
    OF_SUCCESSES,
    ExportSummaries,
    GetExposures,
    ImportSummaries,
    RunSummary,
)

CAVEAT = (
    "This is correlation, not cause: runs that load a skill differ in their task. "
    "`harness eval run` measures what a skill does."
)
_NEEDED = f"a comparison needs {MIN_RUNS} runs of one harness, trigger and model, with {MIN_EACH_SIDE} on each side"
_IN_OVERVIEW = ("success", "task_turns", "skill_turns", "cost_usd")
_UNEVEN = 0.1  # A gap between two sides' shares of successes, beyond which their turns and cost are not alike.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("skill", nargs="?", metavar="SKILL", help="an id or a slug (default: one line for each skill)")
    pooling = parser.add_argument_group("pooling a team's runs").add_mutually_exclusive_group()
    pooling.add_argument("--export", type=Path, metavar="FILE", help="write your runs' figures; no prompt or output")
    pooling.add_argument("--import", dest="files", nargs="+", type=Path, metavar="FILE", help="add others' to yours")
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    _pool(arguments) if arguments.export or arguments.files else _compare(arguments)


def _compare(arguments: argparse.Namespace) -> None:
    strata = daemon.ask(GetExposures(arguments.skill, with_dates=True), options.state_of(arguments))
    skills, runs = efficacy(strata), sum(stratum.everyone.runs for stratum in strata)
    if arguments.json:
        status = "ok" if any(skill.status == "ok" for skill in skills) else "insufficient data"
        show_fields(note=CAVEAT, window_days=EFFICACY_DAYS, runs=runs, status=status, skills=skills)
        return
    show(f"{plural(runs, 'everyday run')} in the last {EFFICACY_DAYS} days. {CAVEAT}\n")
    if not skills:
        show(f"insufficient data: none loaded or was shown {arguments.skill or 'a skill'}.")
        if not runs:
            show("`harness run` records runs, and `harness connect` records those that you start by hand.")
    elif arguments.skill:
        show("\n\n".join(map(_in_full, skills)))
    else:
        show_table(("skill", "against", *_IN_OVERVIEW), map(_overview, skills))
        show("".join(f"\n{skill.skill}: {caution}" for skill in skills if (caution := _caution(skill))))
        show("Each figure is loaded minus the others, with its 95% interval. Name a skill for its strata and counts.")
        show("`harness skills audit` says how often each skill is used, and what to do with it.")
    for skill in (skill for skill in skills if skill.fell):
        show(f"\nA new model: {skill.skill}: {skill.fell}. Its overall figures leave out the earlier runs.")
    if any(skill.status != "ok" for skill in skills):
        show(f"insufficient data: {_NEEDED}.")


def _pool(arguments: argparse.Namespace) -> None:
    if arguments.skill:
        raise InputError("--export and --import cover every skill; leave SKILL out")
    state = options.state_of(arguments)
    if arguments.export:
        summaries = daemon.ask(ExportSummaries(), state)
        arguments.export.write_bytes(msgspec.json.Encoder().encode_lines(summaries))
        counts = {"exported": len(summaries)}
        said = f"Wrote the figures of {plural(len(summaries), 'run')} to {arguments.export}."
    else:
        summaries = [each for file in arguments.files for each in decode_lines(read_text(file), RunSummary, file)]
        taken = daemon.ask(ImportSummaries(tuple(summaries)), state)
        counts = {"imported": taken, "skipped": len(summaries) - taken}
        skipped = f" Skipped {counts['skipped']:,}: your own, given twice, or over {EFFICACY_DAYS} days old."
        said = f"Imported {plural(taken, 'run')}." + skipped * bool(counts["skipped"])
    show_fields(**counts) if arguments.json else show(said)


def _against(skill: SkillEfficacy) -> str | None:
    return next((other for other in OTHERS if any(found.against == other for found in skill.comparisons)), None)


def _caution(skill: SkillEfficacy) -> str | None:
    """Where one side succeeds more often, its turns and cost mislead."""
    if (against := _against(skill)) is None:
        return None
    loaded, others = skill.results["loaded"], skill.results[against]
    good, other_good = loaded.success, others.success
    runs, other_runs = skill.loaded, skill.absent if against == "absent" else skill.shown
    if abs(good / runs - other_good / other_runs) < _UNEVEN:
        return None
    found = (each for each in skill.comparisons if each.against == against and each.outcome in OF_SUCCESSES)
    alike = ", ".join(f"{each.outcome} {_difference(each)}" for each in found)
    advice = f"go by those that succeeded: {alike}" if alike else "turns and cost say little here"
    counts = f"{good:,} of {runs:,} loaded and {other_good:,} of {other_runs:,} {against} are known to have succeeded"
    return f"{counts}. A run that gives up is short and cheap, so {advice}."


def _overview(skill: SkillEfficacy) -> Sequence[object]:
    against = _against(skill)
    figures = {found.outcome: _difference(found) for found in skill.comparisons if found.against == against}
    return (skill.skill, against or skill.status, *map(figures.get, _IN_OVERVIEW))


def _in_full(skill: SkillEfficacy) -> str:
    parts = [_section(skill.skill + (", all strata" if len(skill.strata) > 1 else ""), skill)]
    for stratum in skill.strata:
        name = f"{stratum.harness}, {stratum.trigger}, {stratum.model or 'unknown model'}"
        same = stratum.comparisons == skill.comparisons and len(skill.strata) == 1
        parts.append(f"All from {name}." if same else _section(name, stratum))
    results = [(name, each.success, each.failed, each.unknown) for name, each in skill.results.items()]
    parts.append(table(("runs", "succeeded", "failed", "unknown"), results, "  "))
    parts += filter(None, [_caution(skill)])
    if pulls := skill.pull_requests:
        figures = {"review rounds": pulls.review_rounds, "red to green": pulls.red_to_green}
        known = [f"{mean:.1f} {name}" for name, mean in figures.items() if mean is not None]
        known += [] if pulls.reverted is None else [f"{pulls.reverted:,} reverted"]
        parts.append(f"Pull requests of {plural(pulls.runs, 'run')} that loaded it: {', '.join(known)}")
    return "\n\n".join(parts)


def _section(title: str, found: ExposureCounts) -> str:
    heading = f"{title}: {found.loaded:,} loaded, {found.shown:,} shown, {found.absent:,} absent"
    if not found.comparisons:
        return f"{heading}: {found.status}"
    rows = [
        (
            row.outcome,
            row.against,
            f"{_figure(row.outcome, row.mean_loaded)} (n={row.n_loaded:,})",
            f"{_figure(row.outcome, row.mean_other)} (n={row.n_other:,})",
            _difference(row),
        )
        for row in found.comparisons
    ]
    return f"{heading}\n" + table(("outcome", "against", "loaded", "others", "difference [95%]"), rows, "  ")


def _difference(found: Contrast) -> str:
    middle, low, high = (_figure(found.outcome, value, "+") for value in (found.difference, *found.ci))
    return f"{middle} [{low}, {high}]"


def _figure(outcome: str, value: float, sign: str = "") -> str:
    if outcome in RATES:
        return f"{value:{sign}.1%}"
    digits = {"tokens": 0, "cost_usd": 4, "cost_to_succeed": 4, "wall_seconds": 1}.get(outcome, 2)
    return f"{value:{sign},.{digits}f}"
