"""Which skills a change touches, and what is to be asked of each."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cli.subjects.addons import addon_kind
from cli.subjects.base_commit import base_commit, checked_out
from cli.subjects.candidate import Candidate
from cli.subjects.collisions import collision, nearest_cases
from cli.subjects.finder import Finder, no_cases_for
from cli.subjects.repository import SkillRepository, repository_of
from cli.subjects.sameness import why_the_same
from cli.subjects.skill_folder import SkillFolder
from cli.subjects.subject import Subject, against_absence, against_base
from cli.vcs import git
from protocol.config import Config
from protocol.errors import InputError
from protocol.reports.skills import Unmeasured
from protocol.skills import folder_meant

LEAST_LIKENESS_OF_A_RENAME = 0.5


class Change(NamedTuple):
    name: str
    now: Callable[[], Candidate] | None  # None if it was deleted. It raises if it does not load.
    base: Candidate | None  # None if it is new, or if the base's files do not load.
    had_cases: bool
    neighbours: tuple[Subject, ...] = ()  # The skills whose prompts it could take.


def find_changes(
    words: Sequence[str], revision: str, config: Config, cases: str | None, *, alone: bool = False
) -> list[Change]:
    with Finder(config, cases, alone=alone) as finder:
        addons = [Path(word) for word in words if addon_kind(Path(word)) and finder.is_one_candidate(word)]
        trees = [Path(word) for word in words if Path(word) not in addons]
        if cases and trees:
            raise InputError("--cases cannot go with --changed-since for a skill, which runs the cases of its base")
        changes = [change for path in addons if (change := _changed_addon(finder, path, revision))]
    return changes + changed_skills(trees, revision, config, alone=alone)


def _changed_addon(finder: Finder, path: Path, revision: str) -> Change | None:
    now = finder.candidate(str(path))
    root = now.repository.root
    if git.top_level(now.folder) != root:
        raise InputError(f"--changed-since: {path} is not tracked in a git repository")
    earlier, base = finder.earlier(now.repository, base_commit(root, revision)), None

    def then(place: Path) -> Path:
        return earlier.root / place.relative_to(root) if place.is_relative_to(root) else place

    with suppress(InputError):  # It is new, or did not load.
        base = finder.at(earlier, then(now.path), finder.suite and then(finder.suite))
    if base and base.digest == now.digest:
        return None
    if not now.cases:
        raise InputError(no_cases_for(now))
    if base and not (all(path.exists() for path in base.suite.paths) and _loaded(lambda: base) and base.cases):
        return Change(now.name, lambda: now, replace(base, suite=now.suite), had_cases=True)  # Only the cases are new.
    return Change(now.name, lambda: now, base, had_cases=True)


def changed_skills(paths: Sequence[Path], revision: str, config: Config, *, alone: bool = False) -> list[Change]:
    """Uncommitted edits count. The base is held in memory, so no copy of it is left for a trial to find."""
    known: dict[Path, SkillRepository] = {}
    scopes: dict[SkillRepository, list[Path]] = defaultdict(list)
    for given in paths:
        path = folder_meant(given).resolve()
        existing = next(folder for folder in (path, *path.parents) if folder.is_dir())
        repository = repository_of(existing, known, config)
        if git.top_level(existing) != repository.root:
            raise InputError(f"--changed-since: {given} is not tracked in a git repository")
        scopes[repository].append(path.relative_to(repository.root))
    changes: list[Change] = []
    for head, within in scopes.items():
        commit = base_commit(head.root, revision)
        with checked_out(head.root, commit) as folder:
            changes += _compare(
                head, head.earlier(folder), within, revision, git.edited_since(head.root, commit), alone
            )
    return changes


def subject_of(change: Change, *, with_triggers: bool) -> Subject | Unmeasured:
    name, load, base, had_cases, _ = change
    if load is None:
        return Unmeasured(skill=name, reason="it was deleted")
    now = load()
    if any(skill.retired for skill in now.skills):
        return Unmeasured(skill=name, reason="it is retired")
    cases = now.cases  # They must load even where the base's are used, since they are the next change's base.
    if any(skill.distilled for skill in now.skills) and not any(case.is_scored for case in cases):
        raise InputError(f"{now.folder}: a distilled skill needs a case in evals/")
    if base and not any(skill.retired for skill in base.skills) and any(case.is_scored for case in base.cases):
        if cases and now.kind == "a skill" and (why := why_the_same(now.skills[0], base.skills[0])):
            return Unmeasured(skill=name, reason=why)
        if now.digest != base.digest:
            return against_base(now, base, with_triggers=with_triggers)
        if not cases:
            return Unmeasured(skill=name, reason="its cases were removed, so no later change to it will be measured")
        return Unmeasured(skill=name, reason="only its cases or its place changed, so it cannot have got worse")
    if cases:
        return against_absence(now)
    if base is None and had_cases:
        raise InputError(f"{now.folder}: the base's cases do not load, and this version has none; restore them")
    return Unmeasured(skill=name, reason=now.suite.why_no_case())


def _compare(
    head: SkillRepository, base: SkillRepository, within: Sequence[Path], revision: str, edited: set[Path], alone: bool
) -> Iterator[Change]:
    established = frozenset(folder.name for folder in base.folders(base.root))
    now, before = (
        {f.relative_to(r.root): SkillFolder(r, f, established) for f in r.folders(r.root)} for r in (head, base)
    )
    for path in within:
        if not any(place.is_relative_to(path) for place in (*now, *before)):
            raise InputError(f"{head.root / path}: no SKILL.md in it, now or at {revision}")
    holding_edits = edited.union(*(path.parents for path in edited))
    gone = {place: subject for place, subject in before.items() if place not in now}
    for place, subject in now.items():
        if not any(place.is_relative_to(path) for path in within):
            continue
        earlier = before.get(place) or _take_renamed(subject, gone)
        # Git names a submodule without the files in it.
        may_differ = subject.folder in holding_edits or not edited.isdisjoint(subject.folder.parents)
        if place in before and _is_untouched(subject, before[place], may_differ):
            continue
        loaded = _loaded(partial(earlier.candidate, alone=alone)) if earlier else None
        near = () if alone else tuple(_collisions(subject, earlier if loaded else None, now, before))
        had_cases = bool(earlier and earlier.has_evals)
        yield Change(subject.folder.name, partial(subject.candidate, alone=alone), loaded, had_cases, near)
    for place, subject in gone.items():
        if any(place.is_relative_to(path) for path in within):
            yield Change(subject.folder.name, None, None, subject.has_evals)


def _collisions(
    changed: SkillFolder, base: SkillFolder | None, now: Mapping[Path, SkillFolder], before: Mapping[Path, SkillFolder]
) -> Iterator[Subject]:
    with suppress(InputError):  # What is wrong with the changed skill is reported when it is measured.
        staying = {place: other for place, other in before.items() if place in now and now[place] is not changed}
        for place, cases in nearest_cases(changed, base, staying).items():
            then = _loaded(before[place].candidate)
            if then and not now[place].skill.retired and now[place].admits(changed.skill):
                yield collision(now[place].candidate(), then, changed.skill.id, cases)


def _is_untouched(subject: SkillFolder, base: SkillFolder, may_differ: bool) -> bool:
    if may_differ and subject.version != base.version:
        return False
    with suppress(InputError):  # A file that it links to can change outside its folder.
        return subject.served.digest == base.served.digest
    return _loaded(base.candidate) is None  # One that never loaded is not this change's fault.


def _loaded(load: Callable[[], Candidate]) -> Candidate | None:
    """With its cases in memory, since the base's files are about to go."""
    with suppress(InputError):
        candidate = load()
        _ = candidate.cases
        return candidate
    return None


def _take_renamed(subject: SkillFolder, gone: dict[Path, SkillFolder]) -> SkillFolder | None:
    likeness = {place: _likeness(subject, candidate) for place, candidate in gone.items()}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return gone.pop(best) if best is not None and likeness[best] >= LEAST_LIKENESS_OF_A_RENAME else None


def _likeness(new: SkillFolder, old: SkillFolder) -> float:
    """The share of words in common, and a point each for the same name and for a task in common."""
    points = 0.0
    with suppress(InputError):
        points += new.skill.slug == old.skill.slug or new.skill.name == old.skill.name
        points += difflib.SequenceMatcher(None, new.skill.text.split(), old.skill.text.split()).quick_ratio() ** 2
        prompts = [{case.prompt for case in subject.cases} for subject in (new, old)]
        points += not prompts[0].isdisjoint(prompts[1])
    return points
