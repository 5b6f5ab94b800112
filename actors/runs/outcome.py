"""What an everyday run's calls show: how it went, and which turns went into skills. No I/O."""

import re
from collections.abc import Sequence

from protocol.records import Event, RunOutcome

# A linter or a build also verifies, and says nothing of whether the task is done. Its arguments may name `tests/`.
_TESTS = re.compile(
    r"(?<![a-z])(?i:(py|unit|doc|vi|nex|c|run)?tests?|r?specs?)(?![a-z])|[a-z]Tests?(?![a-z])"
    r"|\b(jest|mocha|tox|nox|ava|bats|prove|phpunit|(make|gradlew?) check|mvnw? verify)\b"
)
# These name tests in order to leave them out.
_SKIPPED = re.compile(r"(-x|--exclude-task) +\S+|-D\S*[sS]kip\S*|--(no|skip)-\S+|build-for-testing")
_LINTER = re.compile(r"\b(ruff|mypy|pyright|flake8|pylint|eslint|tsc|rubocop|shellcheck|black|prettier)\b[^;&|\n]*")
# After these, the exit code is another program's.
_HIDDEN_EXIT = re.compile(r"\||[;\n]\s*\S")
_TIDYING = re.compile(r"(^|['\"])(rm|git (add|commit))\b")


def inferred_outcome(calls: Sequence[tuple[Event, bool | None]], has_committed: bool) -> tuple[RunOutcome, str | None]:
    """With its reason. Each call comes with whether its output read as a test run that passed."""
    passed = None  # The last test run, unless the files have changed since.
    has_failed = False  # The last test run, even so.
    for event, reads_as_passed in calls:
        command = _SKIPPED.sub("", _LINTER.sub("", event.summary))
        if {"verify", "exec"} & set(event.steps) and (tests := _TESTS.search(command)):
            if "verify" in event.steps and not _HIDDEN_EXIT.search(command, tests.end()):
                passed = not event.is_error or bool(reads_as_passed and "&&" in command[tests.end() :])
            elif "verify" in event.steps or reads_as_passed is not None:
                passed = reads_as_passed
            has_failed = (has_failed or event.is_error) if passed is None else not passed
        elif "edit" in event.steps and not (event.is_error or _TIDYING.search(command)):
            passed = None
    if passed is not None:
        return ("success", "its last test run passed") if passed else ("failed", "its last test run failed")
    if has_committed and not has_failed:  # A commit after a failing test may only save unfinished work.
        return "success", "it made a commit"
    if calls and calls[-1][0].is_error and calls[-1][0].action in ("edit", "exec", "verify"):
        return "failed", "it was abandoned on an error: its last tool call failed"
    return "unknown", None


def skill_turns(events: Sequence[Event], responses: Sequence[int] = ()) -> int:
    """The responses that only found or loaded skills. Where `responses` does not give each call's, each has its own."""
    only_skills: dict[int, bool] = {}
    for response, event in zip(responses or range(len(events)), events, strict=False):
        only_skills[response] = only_skills.get(response, True) and event.about_skills
    return sum(only_skills.values())
