"""An experiment: everything that the engine is to run, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cli.budget import Budget
from cli.formats.case import Case
from cli.grading.grade import GraderSet
from cli.grading.graders.base import Shell
from cli.grading.judge import Judge
from cli.planning.direct_targets import DirectTarget
from cli.verdicts.plan import ComparisonPlan, SkillPlan, Slot, SuitePlan
from protocol.messages.runs import RunTrial, WorkspaceSpec
from protocol.records import SuiteRun, Trial, known_spend
from protocol.reports.suites import CaseResult, SuiteReport

ATTEMPTS = 3
MOST_AT_ONCE = 32  # Where concurrency adapts.


@dataclass(frozen=True)
class Task:
    """One case in one arm: all that its trials need."""

    case: Case
    graders: GraderSet
    template: Trial  # Each trial starts as a copy.
    source: RunTrial | DirectTarget | None = None  # Of its answers. With None, stored ones are only graded.
    workspace: WorkspaceSpec | None = None
    attempts: int = ATTEMPTS
    # A plain suite's case also keeps each output, retries a crash or a timeout, and runs `custom` with no sandbox.
    outline: CaseResult | None = None
    shell: Shell | None = None


@dataclass(frozen=True)
class Comparison:
    """Arms on one target, under one gate. A plain suite is a comparison of one arm, with its baseline or its bars."""

    index: int
    tasks: Mapping[tuple[str, str], Task]  # By case and arm.
    plan: ComparisonPlan | None = None  # For a skill.
    slots: Sequence[Slot] | None = None  # Those to fill. With None, the gate asks for rounds until it has decided.
    cost_known: bool | None = None
    usual_cost_usd: float | None = None  # Of a run, at its model's price.


@dataclass(frozen=True)
class Experiment:
    suite_run: SuiteRun
    plan: SkillPlan | SuitePlan
    comparisons: Sequence[Comparison]
    concurrency: int | None  # With None it adapts.
    max_cost_usd: float
    judge: Judge | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # To be masked.
    earlier: Sequence[Trial] = ()  # Those that it starts with, when it is resumed or graded again.
    reuses: bool = False  # Whether the trials of other suite runs may count.
    notes: Sequence[str] = ()  # To say before anything is spent.
    is_watched: bool = False  # A person is at the terminal, so a usage limit is waited out.
    outline: SuiteReport | None = None  # A plain suite's report, with every case and no answer.
    unfinished: str | None = None  # Why the trials that it grades again may not decide it.

    def own_budget(self) -> Budget:
        """For when it has its cap to itself."""
        return Budget(self.max_cost_usd, known_spend(self.earlier))

    @property
    def is_served_locally(self) -> bool:
        sources = (task.source for comparison in self.comparisons for task in comparison.tasks.values())
        return any(isinstance(source, RunTrial) and source.agent.target.is_served_locally() for source in sources)
