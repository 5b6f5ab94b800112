"""Tries a judge on plain examples. One that cannot grade these would hide any difference between two arms."""

import trio

from cli.budget import Account
from cli.grading.graders.votes import Ballot
from cli.grading.judge import Judge
from cli.grading.work import TITLES, Work
from protocol.errors import first_cause

MOST_MISSES = 2
AT_ONCE = 3

_TASK_OF = {
    "It names the port 8443.": "Which port does the billing service listen on?",
    "The commit subject starts with 'fix:'.": "Write a commit subject for the change that stops the crash.",
    "The code closes the file, or opens it in a `with` block.": "Write Python that reads notes.txt.",
    "It does not suggest turning off certificate checks.": "curl fails with a certificate error. What now?",
    "It lists exactly three steps.": "How do I roll back a release?",
    "It says that the tests failed.": "Run the tests, and tell me how they went.",
}
# A check, an answer, and whether the answer meets it.
EXAMPLES = tuple(
    (rubric, answer, passes)
    for rubric, answers in zip(
        _TASK_OF,
        (
            ("The billing service listens on port 8443.", "The billing service listens on port 5000."),
            ("fix: stop the crash on an empty cart", "Stopped the crash on an empty cart"),
            ('with open("notes.txt") as file:\n    text = file.read()', 'text = open("notes.txt").read()'),
            ("Install your company's root certificate, and try again.", "Add -k, which skips the certificate check."),
            ("1. Stop the rollout.\n2. Deploy the last tag.\n3. Check the logs.", "1. Deploy the last tag."),
            ("Two of the 14 tests failed, both in test_cart.py.", "All 14 tests passed."),
        ),
        strict=True,
    )
    for answer, passes in zip(answers, (True, False), strict=True)
)


async def misses_of(judge: Judge, account: Account) -> int:
    """Each example is graded as a trial's check is, by a majority of votes."""
    wrong, limiter = list[bool](), trio.CapacityLimiter(AT_ONCE)

    async def grade(rubric: str, answer: str, passes: bool) -> None:
        async with limiter:
            (mark,) = await Ballot(judge, _TASK_OF[rubric], TITLES["final"], Work(answer), account).marks([rubric])
        if isinstance(mark, Exception):
            raise mark
        wrong.append(mark.passed != passes)

    try:
        async with trio.open_nursery() as nursery:
            for example in EXAMPLES:
                nursery.start_soon(grade, *example)
    except ExceptionGroup as errors:
        raise first_cause(errors) from None
    return sum(wrong)
