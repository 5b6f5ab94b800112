"""Where outputs to label come from: a plain suite's run, or a skill eval's judged trials."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import trio

from cli.formats.case import Case
from cli.grading.graders.judge import ModelGrader
from cli.grading.labels.file import Item, label_key, question_of
from cli.grading.work import Focus, Work, read_work
from cli.subjects.skill_folder import find_skill_folders
from cli.terminal import note
from cli.text import plural
from cli.verdicts.plan import SkillPlan
from cli.verdicts.stored import Ask
from protocol.errors import InputError
from protocol.messages.history import GetChanges, GetRun, GetSuiteRun, ListSuiteRuns, StoredSuiteRun
from protocol.records import Changes, Detail
from protocol.reports.suites import KIND, SuiteReport
from protocol.secrets.redaction import Redactor

RUNS_SEARCHED = 200


def suite_items(report: SuiteReport) -> list[Item]:
    """First those that the verdict waits for. The keys shuffle the rest, so that any number is a fair sample."""
    found = []
    for case in report.cases:
        for attempt in case.answers:
            for check, grade in zip(case.checks, attempt.grades, strict=False):
                if check.question and grade.label_key:
                    item = Item(
                        key=grade.label_key,
                        case=case.id,
                        question=check.question,
                        input=case.input,
                        expected=case.expected,
                        output=attempt.output,
                    )
                    # Not the judge's undecided ones first: those are all passes, and would give its answer away.
                    found.append(((check.judged, not check.gate, item.key if check.judged else ""), item))
    return [item for _, item in sorted(found, key=lambda pair: pair[0])]


def skill_items(ask: Ask, stored: StoredSuiteRun, only: Path | None) -> Iterator[tuple[Path, Item]]:
    """With each skill's folder. Nothing in them tells the arm, or what the judge said."""
    redactor, skipped, pictured = Redactor(), 0, 0
    for index, planned in enumerate(_plan(stored).measurements):
        folder = Path(planned.folder)
        if only and folder != only:
            continue
        cases = {(case.name, case.version): case for case in skill_cases(folder)}
        trials = [t for t in stored.trials if t.measurement == index and any(grade.votes for grade in t.graders)]
        for trial in sorted(trials, key=lambda trial: trial.run_id):
            case = cases.get((trial.case, trial.case_version))
            detail = ask(GetRun(trial.run_id)).detail if case else None
            if case is None or detail is None:
                skipped += 1
                continue
            prompt = redactor.text(case.prompt)
            graders = [grader for grader in case.graders if isinstance(grader, ModelGrader)]
            changes = ask(GetChanges(trial.run_id)) if detail.files else None
            works = {focus: trio.run(_work, focus, detail, changes) for focus in {g.reads() for g in graders}}
            pictured += any(work.images for work in works.values())
            for grader in graders:
                if not (work := works[grader.reads()]).images and (question := question_of(grader, redactor)):
                    expected = question.get("expected")
                    item = Item(
                        key=label_key(question, prompt, expected, work.text),
                        case=trial.case,
                        question=question,
                        input=prompt,
                        expected=expected,
                        output=work.text,
                        omitted=work.omitted,
                    )
                    yield folder, item
    if pictured:
        note(f"Left out: the files of {plural(pictured, 'judged trial')} with images, which a label cannot hold")
    if skipped:
        note(f"Left out: {plural(skipped, 'judged trial')} whose case has changed since, or whose record has expired")


async def _work(focus: Focus, detail: Detail, changes: Changes | None) -> Work:
    async def kept_files() -> Changes | None:
        return changes

    return await read_work(focus, detail, kept_files, Redactor())


def skill_cases(folder: Path) -> list[Case]:
    return find_skill_folders([folder])[0].cases


def latest_skill_run(ask: Ask, folder: Path) -> StoredSuiteRun:
    for header in ask(ListSuiteRuns(RUNS_SEARCHED, kind="skill")):
        stored: StoredSuiteRun = ask(GetSuiteRun(header.suite_run_id))
        if any(Path(planned.folder) == folder for planned in _plan(stored).measurements):
            return stored
    raise InputError(f"{folder}: no recent eval of this skill is stored; start one with `harness eval run`")


def _plan(stored: StoredSuiteRun) -> SkillPlan:
    assert stored.suite_run.kind != KIND
    return msgspec.json.decode(stored.plan, type=SkillPlan)
