"""Notes on cases and checks that are unlikely to tell the arms apart. They change no score."""

import re
from collections.abc import Iterator, Sequence

from cli.formats.case import Case
from cli.grading.graders.base import Grader
from cli.grading.graders.message import Contains
from cli.grading.graders.patterns import FileRegex, Match, Regex
from cli.text import one_line
from cli.verdicts.plan import WITH, WITHOUT
from protocol.errors import Missing
from protocol.files.expressions import matches
from protocol.records import Record, Trial

LEAST_TRIALS = 3  # In each arm, before stored trials are taken to show anything.
LEAST_CHARS = 3  # A shorter match is often chance.


class ReviewNote(Record, frozen=True):
    kind: str
    message: str


def review(case: Case, stored: Sequence[Trial]) -> Iterator[ReviewNote]:
    """`stored` are the trials of its skill. Only those of this version of the case are looked at."""
    scored = {t.run_id: t for t in stored if (t.case, t.case_version) == (case.name, case.version) and t.graders}
    arms = [[t for t in scored.values() if t.arm == arm and t.score is not None] for arm in (WITH, WITHOUT)]
    trials = [trial for arm in arms for trial in arm] if min(map(len, arms)) >= LEAST_TRIALS else []
    if len(scores := {trial.score for trial in trials}) == 1 and case.selected != "guard":
        said = f"all {len(trials)} stored trials scored {scores.pop():.2g}, with the skill and without it"
        yield ReviewNote("tells_nothing", f"{said}, so it shows no lift")
    for place, grader in enumerate(case.graders):
        if not grader.counts():
            continue
        check = f'the check "{one_line(grader.asks(), 120)}"'
        if words := _given_away(grader, case.prompt):
            yield ReviewNote("given_away", f'the prompt has "{one_line(words, 60)}", which is enough for {check}')
        grades = [g.passed for t in scored.values() for g in t.graders[place : place + 1] if g.passed is not None]
        if trials and len(grades) >= 2 * LEAST_TRIALS and not any(grades):
            yield ReviewNote("never_passed", f"{check} has passed in none of {len(grades)} stored trials")


def _given_away(grader: Grader, prompt: str) -> str | None:
    """The words of the prompt with which an agent would pass the check, merely by repeating them."""
    match grader:
        case Contains(negate=False):
            fold = str.casefold if grader.ignore_case else str
            found = [", ".join(grader.parts)] if all(fold(part) in fold(prompt) for part in grader.parts) else []
        case Regex(negate=False):
            found = _spelled_out("(?i)" * grader.ignore_case + grader.pattern, prompt, re2=True)
        case FileRegex():
            found = _spelled_out(f"(?m){grader.pattern}", prompt, re2=True)
        case Match(negate=False, count=None, target="final" | "file"):
            found = _spelled_out(grader.pattern, prompt, re2=False)
        case _:
            return None
    return next((words for words in found if len(words.strip()) >= LEAST_CHARS), None)


def _spelled_out(pattern: str, prompt: str, *, re2: bool) -> list[str]:
    """The matches whose words are all in the pattern. One that takes any text, as `.+` does, gives nothing away."""
    try:
        found = [each[0] for each in matches(pattern, prompt, 20, re2=re2)]
    except Missing:  # The search took too long.
        return []
    literal = re.sub(r"\\[A-Za-z]", " ", pattern).casefold()
    return [
        text for text in found if (words := re.findall(r"\w+", text.casefold())) and all(w in literal for w in words)
    ]
