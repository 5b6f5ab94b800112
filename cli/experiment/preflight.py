"""Everything that can be known before a suite run spends anything. All that is wrong is reported at once."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from cli.experiment import targets
from cli.experiment.candidates import find_measured
from cli.experiment.changes import Change, find_changes, subject_of
from cli.experiment.contest import find_contest
from cli.experiment.discovery import SkillFolder
from cli.experiment.harbor_tasks import TaskFolder
from cli.experiment.judges import find_judge
from cli.experiment.plan import Options
from cli.experiment.programs import missing_programs
from cli.experiment.subject import Subject
from cli.experiment.targets import ChosenAgent
from cli.formats.case import Case
from cli.grading.judge import Judge
from cli.grading.labels.calibration import find_calibration, wording
from cli.grading.labels.file import question_of as question_for_people
from cli.grading.labels.file import rubric_digest
from protocol.config import Config
from protocol.decoding import suggest
from protocol.errors import InputError
from protocol.redaction import Redactor
from protocol.reports.skills import Unmeasured


@dataclass
class Preflight:
    subjects: list[Subject] = field(default_factory=list)
    unmeasured: list[Unmeasured] = field(default_factory=list)
    agents: list[ChosenAgent] = field(default_factory=list)
    judge: Judge | None = None
    problems: list[str] = field(default_factory=list)
    _errors: list[str] = field(default_factory=list)  # Of the skills that are set aside.
    _by_folder_name: dict[str, list[Subject]] = field(default_factory=dict)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.problems += str(error).split("\n")

    @contextmanager
    def _setting_aside(self, skill: str, has_suite: bool = True) -> Iterator[None]:
        """A skill or a suite that does not load stops no other."""
        try:
            yield
        except InputError as error:
            self.unmeasured.append(Unmeasured(skill=skill, reason=str(error), is_broken=has_suite))
            self._errors += str(error).split("\n")

    def _refuse_if_all_are_broken(self) -> None:
        if not self.subjects:
            self.problems += self._errors

    def refuse_if_unready(self) -> None:
        problems = list(dict.fromkeys(self.problems))
        if len(problems) > 1:
            raise InputError("nothing was run. First:\n" + "\n".join(f"  {n}. {p}" for n, p in enumerate(problems, 1)))
        if problems:
            raise InputError(problems[0])

    def add_skills(self, folders: Sequence[SkillFolder]) -> None:
        """Measure each skill that has cases against its absence."""
        without_cases = []
        for folder in folders:
            with self._setting_aside(folder.folder.name, folder.has_evals):
                if folder.cases and folder.skill.retired and len(folders) > 1:
                    self.unmeasured.append(Unmeasured(skill=folder.folder.name, reason="it is retired"))
                elif folder.cases:
                    self._add(Subject(folder))
                else:
                    self.unmeasured.append(Unmeasured(skill=folder.folder.name, reason=folder.why_no_case()))
                    without_cases.append(folder)
        self._refuse_if_all_are_broken()
        without_cases.sort(key=lambda folder: not folder.unread)
        if not self.subjects and not self.problems:
            self.problems.append(no_cases(without_cases[0]) if without_cases else "every skill here is retired")

    def add_changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            with self._setting_aside(change.name):
                found = subject_of(change)
                if isinstance(found, Subject):
                    self._add(found)
                else:
                    self.unmeasured.append(found)
        self._refuse_if_all_are_broken()
        measured, collisions = {subject.head.folder for subject in self.subjects}, dict[Path, Subject]()
        for each in (each for change in changes for each in change.neighbours if each.head.folder not in measured):
            first = collisions.get(each.head.folder)
            collisions[each.head.folder] = replace(each, rivals=first.rivals + each.rivals) if first else each
        for collision in collisions.values():
            self._add(collision)

    def choose_cases(self, names: Sequence[str]) -> None:
        known = {name for subject in self.subjects for case in subject.cases for name in case.names}
        if self.subjects:
            unknown = (name for name in names if name not in known)
            self.problems += [f"--case: no case to run is named `{name}`; {suggest(name, known)}" for name in unknown]
        narrowed = [replace(subject, chosen=frozenset(names)) for subject in self.subjects]
        self.subjects = [subject for subject in narrowed if subject.cases]
        left_out = (subject.head.folder.name for subject in narrowed if not subject.cases)
        self.unmeasured += [Unmeasured(skill=name, reason="--case names none of its cases") for name in left_out]

    def _add(self, subject: Subject) -> None:
        """Repositories keep copies of a skill, one for each agent's folder. They are paid for once."""
        namesakes = self._by_folder_name.setdefault(subject.head.folder.name, [])
        if same := next((asked for asked in namesakes if asked.is_repeated_by(subject)), None):
            root = same.head.repository.root
            copy, first = (asked.head.folder.relative_to(root) for asked in (subject, same))
            self.unmeasured.append(Unmeasured(skill=copy.name, reason=f"{copy} is the same as {first}"))
        else:
            self.subjects.append(subject)
            namesakes.append(subject)

    def find_agents_and_judge(self, config: Config, options: Options, *, with_agents: bool = True) -> None:
        here: list[Case] = []  # The others run in a container, which has programs of its own.
        for subject in self.subjects:
            with self.noting_problems():
                _ = subject.head.skill, subject.base and subject.base.skill
                if isinstance(subject.head, TaskFolder) and not subject.head.skills:
                    raise InputError(
                        f"{subject.head.folder} has no skill in environment/skills/. "
                        "To measure one of yours on it, give that skill's folder, and the task as --cases"
                    )
            here += [c for c in subject.cases if not c.runs_in_container(config, no_sandbox=options.no_sandbox)]
        if not (config.cluster and with_agents):  # Workers look on their own PATH.
            self.problems += [problem for case in here for problem in missing_programs(case)]
        choices: list[targets.Choice] = []
        with self.noting_problems():
            choices = (
                targets.choose_targets(config, options.targets, options.agents, options.model) if with_agents else []
            )
            for choice in choices:
                with self.noting_problems():
                    self.agents.append(
                        targets.resolve_agent(choice, config, in_images=bool(self.subjects) and not here)
                    )
        addons = [addon for subject in self.subjects for addon in subject.addons]
        for addon, agent in product(addons, self.agents):
            self.problems += addon.obstacles(agent, runs_here=bool(here) and not config.cluster)
        if any(grader.needs_judge for q in self.subjects for case in q.cases for grader in case.graders):
            with self.noting_problems():
                self.judge = find_judge(config, options.judge, choices, options.no_sandbox)
                self.subjects = [self._calibrated(subject, self.judge.model) for subject in self.subjects]

    def _calibrated(self, subject: Subject, judge: str) -> Subject:
        found = find_calibration(subject.head.folder, judge)
        asked = (question_for_people(g, Redactor()) for case in subject.cases for g in case.graders if g.needs_judge)
        if found and not found.distrusted and not all(rubric_digest(q or {}) in found.rubrics for q in asked):
            found = None  # A calibration speaks of its own rubrics.
        calibrated = replace(subject, calibration=found)
        for before, case in zip(subject.cases, calibrated.cases, strict=True):
            if calibrated.calibration and before.is_scored and not case.is_scored:
                self.problems.append(
                    f"{case.source}: only the judge checks {case.name}, and {judge} has "
                    f"{wording(calibrated.calibration)}. Choose another judge, or fix the rubric and calibrate again"
                )
        return calibrated


def no_cases(subject: SkillFolder) -> str:
    folder, why = subject.folder, subject.why_no_case().removeprefix("it has no case")
    shown = os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else str(folder)
    where = "evals/<name>/case.toml or evals/evals.json"
    draft = "Add --draft --agent claude-code to have your agent draft some."
    return f"{shown} has no case in {where}{why}. Write one with: harness init {shlex.quote(shown)}\n{draft}"


def preflight(config: Config, options: Options, *, with_agents: bool = True) -> Preflight:
    found = Preflight()
    with found.noting_problems():
        if options.labels:
            found.subjects.append(find_contest(config, options))
        elif options.changed_since is None:
            found.add_skills(find_measured(options.paths, config, options.cases, alone=options.alone))
        else:
            found.add_changes(
                find_changes(options.paths, options.changed_since, config, options.cases, alone=options.alone)
            )
    if options.min_recall or options.min_precision or config.eval.min_recall or config.eval.min_precision:
        found.subjects = [replace(subject, has_trigger_bars=True) for subject in found.subjects]
    if options.case:
        found.choose_cases(options.case)
    # A change that touches no skill passes even where there are no keys, as in a fork's pull request.
    found.find_agents_and_judge(
        config, options, with_agents=with_agents and bool(found.subjects or options.changed_since is None)
    )
    found.refuse_if_unready()
    return found
