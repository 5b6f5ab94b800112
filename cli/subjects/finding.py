"""From a command's paths to its subjects. Nothing here knows of agents or of the daemon."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cli.subjects.changes import Change, find_changes, subject_of
from cli.subjects.collisions import joined
from cli.subjects.contest import find_contest
from cli.subjects.finder import Finder, no_cases_for
from cli.subjects.harbor_tasks import skills_and_tasks, task_candidate
from cli.subjects.skill_folder import SkillFolder, find_skill_folders
from cli.subjects.subject import Subject, against_absence
from cli.verdicts.plan import Options
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.decoding import suggest
from protocol.reports.skills import Unmeasured


@dataclass
class Found:
    subjects: list[Subject] = field(default_factory=list)
    unmeasured: list[Unmeasured] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Any of these stops the run.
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

    def add_paths(self, words: Sequence[str], config: Config | None, cases: str | None, *, alone: bool) -> None:
        """Each against its absence."""
        with Finder(config, cases, alone=alone) as finder:
            single = [word for word in dict.fromkeys(words) if finder.is_one_candidate(word)]
            for candidate in map(finder.candidate, single):
                if not candidate.cases:
                    raise InputError(no_cases_for(candidate))
                self._add(against_absence(candidate))
        trees = [Path(word) for word in words if word not in single]
        folders, tasks = (find_skill_folders(trees, config, cases), []) if cases else skills_and_tasks(trees, config)
        self.add_skills(folders, tasks, alone=alone)

    def add_skills(self, folders: Sequence[SkillFolder], tasks: Sequence[Path] = (), *, alone: bool = False) -> None:
        without_cases = []
        for folder in folders:
            with self._setting_aside(folder.folder.name, folder.has_evals):
                if folder.cases and folder.skill.retired and len(folders) > 1:
                    self.unmeasured.append(Unmeasured(skill=folder.folder.name, reason="it is retired"))
                elif folder.cases:
                    self._add(against_absence(folder.candidate(alone=alone)))
                else:
                    self.unmeasured.append(Unmeasured(skill=folder.folder.name, reason=folder.suite.why_no_case()))
                    without_cases.append(folder)
        for task in tasks:
            with self._setting_aside(task.name):
                self._add(against_absence(task_candidate(task)))
        self._refuse_if_all_are_broken()
        if not self.subjects and not self.problems:
            nearest = min(without_cases, key=lambda folder: not folder.suite.unread, default=None)
            self.problems.append(
                no_cases_for(nearest.candidate(alone=True)) if nearest else "every skill here is retired"
            )

    def add_changes(self, changes: Sequence[Change], *, with_triggers: bool) -> None:
        for change in changes:
            with self._setting_aside(change.name):
                found = subject_of(change, with_triggers=with_triggers)
                if isinstance(found, Subject):
                    self._add(found)
                else:
                    self.unmeasured.append(found)
        self._refuse_if_all_are_broken()
        measured, collisions = {subject.head.folder for subject in self.subjects}, dict[Path, Subject]()
        for each in (each for change in changes for each in change.neighbours if each.head.folder not in measured):
            first = collisions.get(each.head.folder)
            collisions[each.head.folder] = joined(first, each) if first else each
        for collision in collisions.values():
            self._add(collision)

    def choose_cases(self, names: Sequence[str]) -> None:
        known = {name for subject in self.subjects for case in subject.cases for name in case.names}
        if self.subjects:
            unknown = (name for name in names if name not in known)
            self.problems += [f"--case: no case to run is named `{name}`; {suggest(name, known)}" for name in unknown]
        narrowed = [_narrowed(subject, set(names)) for subject in self.subjects]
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


def find_subjects(config: Config, options: Options) -> Found:
    found = Found()
    with found.noting_problems():
        if options.labels:
            found.subjects.append(find_contest(config, options))
        elif options.changed_since is None:
            found.add_paths(options.paths, config, options.cases, alone=options.alone)
        else:
            changes = find_changes(options.paths, options.changed_since, config, options.cases, alone=options.alone)
            bars = (options.min_recall, options.min_precision, config.eval.min_recall, config.eval.min_precision)
            found.add_changes(changes, with_triggers=any(bars))
    if options.case:
        found.choose_cases(options.case)
    return found


def _narrowed(subject: Subject, names: set[str]) -> Subject:
    cases = [case for case in subject.cases if not names.isdisjoint(case.names)]
    return replace(subject, cases=cases, cases_left_out=len(subject.cases) - len(cases))
