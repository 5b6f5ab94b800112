"""What the search asks for, done with real agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from cli.cases.check import problems_of
from cli.editing.history import TWIN
from cli.formats.case import Case
from cli.improving import twins
from cli.improving.editor import brief, fault_of
from cli.improving.patches import WorkingCopy, changed_names, diff
from cli.improving.report import StoredSearch
from cli.improving.search import DeadEnd, Edit, Outcome, Proposal
from cli.improving.steps import Steps
from cli.subjects.candidate import Candidate
from cli.subjects.collisions import advertised, nearest_to, trigger_case
from cli.subjects.skill_folder import SkillFolder
from cli.text import one_line
from cli.verdicts.exposure import never_listed
from protocol.errors import InputError
from protocol.messages.history import GetRun
from protocol.records import Trial, known_spend

UNPRICED_RUNS = 100  # Where nothing else limits a search.
TWIN_ATTEMPTS = 2
MOST_EARLIER = 12  # Of the edits that the editor is told of.


def outcome_of(case: Case, trial: Trial) -> Outcome:
    if not case.is_scored:
        is_right = float(trial.skill_loaded == case.should_trigger)
        return Outcome(is_right, (is_right,))
    score = trial.score or 0.0
    marks = [grade.points / grade.weight if grade.passed is not None else score for grade in trial.graders]
    # A trial that the agent did not finish has no grades, and one with a veto has failed whatever else it earned.
    marks = marks if score and marks else [0.0] * len(case.graders)
    return Outcome(score, tuple(mark for mark, grader in zip(marks, case.graders, strict=True) if grader.counts()))


@dataclass
class AgentWorkshop:
    steps: Steps
    plan: StoredSearch
    working_copy: WorkingCopy
    cases: dict[str, Case]  # With the twins, and the neighbours' prompts.
    versions: dict[str, Candidate]
    seen: list[Trial] = field(default_factory=list)  # Scored trials of the skill, stored ones too.
    _neighbours: dict[str, list[str]] = field(default_factory=dict)  # By what the skill says of itself.

    @property
    def original(self) -> Candidate:
        return self.steps.subject.head

    def runs_left(self, asks: int = 0) -> float | None:
        paid, cap = self.steps.trials, self.plan.cap_after(self.steps.taken)
        costs = [trial.spent_usd for trial in paid if trial.skill and trial.score is not None]
        usd_a_run = fmean(costs) if costs else self.plan.usd_a_run
        if not usd_a_run:
            return UNPRICED_RUNS + len(self.steps.subject.cases) - len(paid) if costs else None
        dearest_ask = max([usd_a_run, *(trial.spent_usd for trial in paid if not trial.skill)])
        return asks + (cap - known_spend(paid) - asks * dearest_ask) / usd_a_run

    async def run(self, version: str, trials: Mapping[str, int], purpose: str) -> dict[str, list[Outcome]]:
        which = "the original" if version == self.original.version else f"draft {version[:8]}"
        news = f"Running {one_line(', '.join(trials))} on {which}: {one_line(purpose)}"
        cases, candidate = [self.cases[name] for name in trials], self.versions[version]
        # The history shows a version's notes, of which only a draft's reason belongs there.
        is_first = candidate is not self.original and all(trial.skill_version != version for trial in self.seen)
        found = await self.steps.try_version(candidate, trials, cases, f"draft: {purpose}" if is_first else "", news)
        self.seen += found
        return {case.name: [outcome_of(case, t) for t in found if t.case == case.name] for case in cases}

    async def edit(self, version: str, case: str, earlier: Sequence[Edit]) -> Proposal:
        if why := never_listed(self.seen):
            raise DeadEnd(f"{why}. No edit can help until that is mended")
        news = f"Edit {len(earlier) + 1}: asking {self.steps.editor.name} to mend {case}"
        parent, aimed, goal = self.versions[version], self.cases[case], self.plan.request.goal
        dropped = {edit.version for edit in earlier if edit.dropped and not edit.is_untried}
        failed = [t for t in self.seen if t.case == case and outcome_of(aimed, t).score < 1]
        trial = max(reversed(failed), key=lambda trial: trial.skill_version not in dropped)
        detail = (await self.steps.session.client.ask(GetRun(trial.run_id))).detail
        files = {name: candidate.files for name, candidate in self.versions.items()}
        diffs = [(edit, diff(files[edit.parent], files[edit.version])) for edit in earlier[-MOST_EARLIER:]]
        left = await self.steps.ask("editor", brief(goal, aimed, trial, detail, diffs), parent.files, news)
        reason = one_line(left.message.strip().rpartition("\n\n")[2], 400)
        if fault := left.fault or fault_of(goal, parent, left.files):
            return Proposal(version, reason, fault)
        same = (name for name, known in self.versions.items() if not changed_names(known.files, left.files))
        edited = self.versions[name] if (name := next(same, None)) else self.working_copy.draft(left.files)
        self.versions[edited.version] = edited
        return Proposal(edited.version, reason)

    async def twin(self, case: str) -> str:
        source, name, fault = self.cases[case], TWIN + case, ""
        for _ in range(TWIN_ATTEMPTS):
            news = f"Asking {self.steps.editor.name} for a twin of {case}"
            prompt = twins.BRIEF + (fault and f"\n\nAn earlier twin was refused: {fault}")
            left = await self.steps.ask("writer", prompt, twins.case_folder(source), news)
            try:
                self.cases[name] = twins.twin_of(source, left.files, name)
                fault = left.fault or "; ".join(await self._problems(self.cases[name]))
            except InputError as error:
                fault = left.fault or str(error)
            if not fault:
                return name
        raise DeadEnd(f"no good twin of {case} was written, so there is no proof: {fault}")

    async def _problems(self, case: Case) -> list[str]:
        places = self.steps.trier.places
        place = await places.of_case(case, None, places.planner.isolation(self.steps.subject, None))
        spec = places.planner.workspace(case, place.isolation, place.ready.sandbox, {})
        return await problems_of(places.planner, case, spec)

    def neighbours(self, version: str) -> Sequence[str]:
        (skill,), (before,) = self.versions[version].skills, self.original.skills
        if (said := advertised(skill)) == advertised(before):
            return ()
        if said not in self._neighbours:
            nearest = nearest_to(skill, self._other_skills).items()
            cases = [replace(case, name=f"{place.name}/{case.name}") for place, found in nearest for case in found]
            if self.plan.request.goal == "score":
                cases += [case for case in self.original.cases if case.should_trigger is False and not case.is_scored]
            unwanted = {case.name: case for case in (trigger_case(each, expect=False) for each in cases)}
            self.cases |= unwanted
            self._neighbours[said] = list(unwanted)
        return self._neighbours[said]

    @cached_property
    def _other_skills(self) -> dict[Path, SkillFolder]:
        folders = (other.folder for other in self.original.others if other.folder)
        return {folder: SkillFolder(self.original.repository, folder) for folder in folders}
