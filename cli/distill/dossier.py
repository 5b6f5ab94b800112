"""The body of a proposal's pull request: the claim, its evidence, and the measurement."""

from collections.abc import Iterator

from cli.distill.candidate import Candidate
from cli.distill.evidence import MergedFix
from cli.distill.fix import Fix
from cli.distill.literals import unstated_literals
from cli.distill.proposal import ForgeState, markers
from cli.reports.markdown import escape, report_markdown, table
from cli.reports.summary import Grid
from cli.text import one_line, plural
from protocol.files.trees import Tree, tree_sha
from protocol.reports.skills import SkillReport
from protocol.secrets.redaction import Redactor
from protocol.skills.summary import summary

MAX_CHARACTERS = 65_000  # GitHub refuses a longer body.
MAX_ROWS = 50


def dossier(candidate: Candidate, report: SkillReport, forge_state: ForgeState | None, summary_limit: int) -> str:
    skill, unreverted = candidate.subject.skill, forge_state.unreverted if forge_state else set()
    rows = [_row(case, item, case in unreverted) for case, item in list(candidate.evidence.items())[:MAX_ROWS]]
    facts = _facts(candidate, summary(skill, summary_limit), forge_state.merged if forge_state else None)
    columns = ("case", "repository", "pull request", "base", "merge", "check", "reverted")
    blocks = [
        markers(candidate),
        f"## Claim\n\n**{escape(skill.name)}**: {escape(skill.description)}",
        "## Evidence",
        table(Grid(columns, rows)) if rows else "No case was distilled from a merged fix.",
        "\n".join(f"- {escape(line)}" for line in facts),
        report_markdown(report),
    ]
    text = Redactor().text("\n\n".join(blocks))
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS].rpartition("\n")[0] + "\n\n**The rest did not fit here.**\n"
    return text


def _row(case: str, item: MergedFix, stands: bool) -> list[str]:
    where = [item.repository or "on no forge", str(item.pull or "-"), item.base[:10], item.merge[:10]]
    return [case, *where, item.check, "no" if stands else "not checked"]


def _facts(candidate: Candidate, short: str, merged: Tree | None) -> Iterator[str]:
    skill, cases = candidate.subject.skill, candidate.subject.cases
    solved = [case for case in cases if case.solution or case.solution_deletes]
    yield f"No case passes on its untouched scaffold; {len(solved)} of {len(cases)} were also tried on a solution."
    for case in solved[:MAX_ROWS]:
        fix = Fix.of_case(case)
        if quoted := fix.quoted_in(case.prompt):
            yield f"⚠️ task_leak: the prompt of {case.name} quotes {plural(len(quoted), 'line')} of its fix."
        if literals := unstated_literals(fix, case.prompt):
            named = ", ".join(f'"{one_line(literal, 60)}"' for literal in literals[:5])
            yield f"⚠️ The hidden tests of {case.name} demand {named}, which only its fix holds."
        if quoted := fix.quoted_in(skill.text):
            lines = plural(len(quoted), "line")
            yield f"⚠️ The skill quotes {lines} of the fix of {case.name}, so that case may measure recall alone."
    repositories = f"{len(candidate.sources)} {'repository' if len(candidate.sources) == 1 else 'repositories'}"
    paths = f"; it applies to {', '.join(skill.applies_to)}" if skill.applies_to else ""
    yield f"Scope: {plural(len(cases), 'case')}, with evidence from {repositories}{paths}."
    yield f"Size: {len(short):,} characters as a summary, {len(skill.text):,} in full."
    if merged is not None:
        yield f"It revises version {tree_sha(merged)[:10]} of this skill." if merged else "It is a new skill."
