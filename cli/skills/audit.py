"""Joins a library's files with what the store knows of its skills."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cli.skills.advice import Audited, advise, fall_with_a_new_model
from cli.skills.efficacy import efficacy
from cli.skills.lifts import Lift, lifts_of
from cli.skills.lint import lint_skill
from cli.subjects.sections import CHARS_A_TOKEN
from cli.subjects.skill_folder import SkillFolder
from cli.vcs.remote import is_url
from protocol.errors import InputError
from protocol.messages.efficacy import Stratum
from protocol.messages.operations import Decline
from protocol.messages.reports import StoredLift
from protocol.reports.skills import Result


class Model(NamedTuple):
    adapter: str
    name: str | None  # As it is configured.


class Shelved(NamedTuple):
    """A skill as its files describe it."""

    row: Audited
    folder: SkillFolder
    names: tuple[str, ...]  # That an agent may know it by.
    is_retired: bool = False
    problem: str | None = None  # Why it or its suite does not load.


def shelved(folder: SkillFolder) -> Shelved:
    errors = [problem.message for problem in lint_skill(folder) if problem.level == "error"]
    row = Audited(skill=folder.folder.name, repo=folder.repository.name, folder=str(folder.folder), lint_errors=errors)
    with suppress(InputError):  # Lint has told of it.
        skill = folder.skill
        listed, whole = (
            math.ceil(len(text) / CHARS_A_TOKEN) for text in (f"{skill.name}: {skill.description}", skill.text)
        )
        row = replace(row, skill=skill.slug, skill_version=folder.version, prompt_tokens=listed, load_tokens=whole)
        row = replace(row, cases=sum(case.is_scored for case in folder.cases))
        return Shelved(row, folder, (skill.slug, skill.name), skill.retired)
    return Shelved(row, folder, (row.skill,), problem=errors[-1] if errors else "it does not load")


@dataclass(frozen=True)
class Library:
    skills: Sequence[Shelved]
    chosen: Sequence[Model]  # The command's targets, or the config's.
    stored: Sequence[StoredLift] = ()
    strata: Sequence[Stratum] = ()
    declines: Sequence[Decline] = ()

    @property
    def runs(self) -> int:
        return sum(stratum.everyone.runs for stratum in self.strata)

    @cached_property
    def present(self) -> Sequence[Model]:
        """With no target, each agent's model is the one that was measured last, unless everyday runs never use it."""
        if self.chosen:
            return list(dict.fromkeys(self.chosen))
        last = {each.result.adapter: each.result for each in reversed(self.stored)}
        models = [Model(adapter, result.model) for adapter, result in last.items()]
        used = Counter[str]()
        for stratum in self.strata:
            used.update({stratum.model: stratum.everyone.runs} if stratum.model else {})
        measured = {name for model in models for name in (model.name, self._serving.get(model))}
        return models + [Model("", name) for name, _ in used.most_common(1) if measured.isdisjoint(used)]

    @cached_property
    def _serving(self) -> dict[Model, str | None]:
        """A name such as `sonnet` moves on to a new model, and the eval of any skill shows that."""
        results = (each.result for each in reversed(self.stored))
        return {Model(r.adapter, r.model): r.served_model for r in results if r.served_model}

    def stored_of(self, row: Audited) -> list[StoredLift]:
        """Outside git, a repo's name depends on the path that was given. A clone has the same versions."""

        def is_of_the_repo(each: StoredLift) -> bool:
            return each.result.repo == row.repo and not is_url(each.folder or "")

        return [
            each
            for each in self._by_skill[row.skill]
            if row.folder == each.folder or row.skill_version == each.result.skill_version or is_of_the_repo(each)
        ]

    @cached_property
    def _by_skill(self) -> defaultdict[str, list[StoredLift]]:
        found = defaultdict(list)
        for each in self.stored:
            found[each.result.skill].append(each)
        return found

    def current(self, row: Audited, model: Model) -> list[StoredLift]:
        """Its results that speak of the present version on this model."""

        def fits(result: Result) -> bool:
            is_unanswered = result.verdict == "partial" and not result.served_model
            is_served = is_unanswered or result.served_model == self._serving.get(model)
            return is_served and (result.skill_version, result.adapter, result.model) == (row.skill_version, *model)

        return [each for each in self.stored_of(row) if fits(each.result)]

    def lift(self, row: Audited, model: Model) -> Lift | None:
        return next(iter(lifts_of(self.current(row, model))), None)

    @cached_property
    def rows(self) -> list[Audited]:
        everyday, ids = efficacy(self.strata), {f"{each.row.repo}/{each.row.skill}" for each in self.skills}
        rows = []
        for row, _, names, is_retired, _ in self.skills:
            # The agent's own folder, a plugin or a colleague's repo gives a skill another id.
            others = (each for each in everyday if each.skill not in ids)
            uses = [each for each in everyday if each.skill == f"{row.repo}/{row.skill}"]
            uses += [each for each in others if each.skill.rpartition("/")[2].rpartition(":")[2] in names]
            lifts = lifts_of(self.stored_of(row))
            with_model = fall_with_a_new_model(lifts) or next((each.fell for each in uses if each.fell), None)
            own = {(each.suite_run_id, row.skill) for each in self.stored_of(row)}
            worse = (each.reason for each in self.declines if (each.suite_run_id, each.skill) in own)
            newest = (each.result for model in self.present for each in self.current(row, model)[:1])
            fell = with_model or next(worse, None)
            row = replace(
                row,
                shown=sum(each.shown + each.loaded for each in uses),
                loaded=sum(each.loaded for each in uses),
                lifts=lifts,
                fell=fell,
                fell_with_model=bool(with_model),
                doubt=next((result.reason for result in newest if result.doubt), None),
            )
            advice, reason = advise(row, [self.lift(row, model) for model in self.present], self.runs)
            reason += f". {fell[0].upper()}{fell[1:]}" if fell else ""
            rows.append(replace(row, advice=advice, reason=reason + ". It is marked as retired" * is_retired))
        return rows
