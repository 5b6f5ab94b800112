"""A scripted judge that answers one check or several, in the form that it is asked for."""

import json
import re

from cli.grading.judge_check import EXAMPLES


def texts_in(value):
    if isinstance(value, str):
        return [value]
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for inner in values for text in texts_in(inner)]


def checks_in(text):
    return re.findall(r'<check(?: id="(\d+)")?>\n(.*?)\n</check>', text, re.DOTALL)


def reply_to(text, decide, knows_examples=True):
    """`decide(check, work)` gives a verdict, or whether the check passes."""
    work, votes = text.partition("<check")[0], {}
    for number, check in checks_in(text):
        example = next(
            (passes for rubric, answer, passes in EXAMPLES if check == rubric and f"{answer}\n<" in work), None
        )
        verdict = example if example is not None and knows_examples else decide(check, work)
        votes[number] = {"reason": f"on {check}", "verdict": {True: "PASS", False: "FAIL"}.get(verdict, verdict)}
    return json.dumps(votes.get("", votes))


def asked(seen):
    return "\n".join(texts_in(seen.body.get("messages") or seen.body["input"]))


def judging(decide, knows_examples=True):
    """A script for a model server."""
    return lambda seen: reply_to(asked(seen), decide, knows_examples)
