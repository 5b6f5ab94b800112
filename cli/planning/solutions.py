"""Tries a case's graders with no agent: on its scaffold, or on its own solution."""

from collections.abc import Sequence

from msgspec.structs import replace

from cli.client import Client, offer_files
from cli.formats.case import Case
from cli.grading.grade import GraderSet
from cli.grading.graders.base import Evidence, Grader, Mark
from cli.text import one_line
from protocol.messages.runs import Findings, Inspect, Probes, WorkspaceSpec
from protocol.records import Detail, Run, Usage
from protocol.secrets.redaction import Redactor, head_and_tail

IDLE_RUN = Run(run_id="", name="", started_at=0, turns=0, usage=Usage())


def tried_on_solution(case: Case) -> list[Grader]:
    return [] if case.solution is None else [grader for grader in case.graders if grader.probes() != Probes()]


async def marks(
    client: Client, case: Case, graders: Sequence[Grader], spec: WorkspaceSpec, *, solved: bool
) -> list[Mark]:
    probes, overlay = GraderSet(case.graders).probes, None
    if solved:
        kept = {name: file for name, file in case.scaffold.items() if name not in case.deleted_by_solution}
        spec, overlay = replace(spec, scaffold=offer_files(client, kept)), offer_files(client, case.solution or {})
    found: Findings | None = Findings()
    if spec.setup or probes != Probes():
        found = await client.ask(Inspect(workspace=spec, probes=probes, overlay=overlay))
    evidence = Evidence(case.prompt, IDLE_RUN, Detail(), found)
    return [await grader.grade(evidence) for grader in graders]


async def solution_failures(client: Client, case: Case, spec: WorkspaceSpec) -> list[str]:
    graders = tried_on_solution(case)
    given = await marks(client, case, graders, spec, solved=True) if graders else []
    failed = ((grader, mark) for grader, mark in zip(graders, given, strict=True) if not mark.passed)
    return [f"{grader.type} fails on solution/: {brief(mark.evidence)}" for grader, mark in failed]


def brief(text: str) -> str:
    return one_line(head_and_tail(Redactor().text(text), 400), 400)
