"""Failures that a user can act on. They are shown as a message, never as a traceback."""

import re
from typing import Literal

ErrorClass = Literal["auth", "setup", "quota", "timeout", "transport", "overflow", "refusal", "other"]
LASTING: tuple[ErrorClass, ...] = ("auth", "setup")  # Trying again will not help, so they stop a suite at once.
OUTAGES: tuple[ErrorClass, ...] = ("quota", "timeout", "transport")  # They pass, and are never a score.
AGENT_FAILURES: tuple[ErrorClass, ...] = ("overflow", "refusal")  # They come of the task, so they score 0.

# Words only narrow down what a status means, or stand in where there is none.
_WORDS = {
    "overflow": r"(prompt|input) is too long|context.(length|window|size).{0,40}exceed|maximum context length"
    r"|exceeds? the (available |maximum )?(context|number of tokens)|input token count.{0,40}exceeds"
    r"|ran out of room in the model|context.?window.?exceeded",
    "refusal": r"usage policy|moderation|content.(management.)?(policy|filter)|safeguards|was flagged",
    "moderated": r"requires moderation.{0,200}was flagged",  # OpenRouter's 403. Any other 403 may be a web filter's.
    "unpaid": r"credit balance|insufficient.(quota|credits)|quota exceeded\. check|exceeded your current quota\W+"
    r"please check your plan and billing details(?!.*retry)|api usage limits|budget has been exceeded"
    r"|usage credits|extra usage|usage.not.included",
    "no model": r"invalid model name|not a valid model|model.{0,60}(not.found|does not exist|is not supported when)",
    "bad key": r"unauthori[sz]ed|authenticat|(invalid|incorrect).{0,12}(key|token\b)|key.not.valid|not logged in",
    "limited": r"rate.?limit|too many requests|usage limit|hit your.{0,12} limit",
    "timeout": r"timed? ?out",
    "down": r"connect|overloaded|network|error sending request|fetch failed|high demand",
}
_Meanings = tuple[dict[str, ErrorClass], ErrorClass]  # By the first of these words that is found, and if none is.
_BAD_REQUEST: dict[str, ErrorClass] = {
    "overflow": "overflow",
    "refusal": "refusal",
    "unpaid": "setup",
    "no model": "setup",
    "bad key": "auth",
}
_BY_STATUS: dict[int | None, _Meanings] = {
    None: (_BAD_REQUEST | {"limited": "quota", "timeout": "timeout", "down": "transport"}, "other"),
    **dict.fromkeys((400, 413, 422), (_BAD_REQUEST, "other")),
    **dict.fromkeys((402, 404, 407, 451), ({}, "setup")),
    401: ({}, "auth"),
    403: ({"moderated": "refusal", "unpaid": "setup", "no model": "setup"}, "auth"),
    408: ({}, "transport"),
    429: ({"unpaid": "setup"}, "quota"),
}
_WEB_PAGE = re.compile(r"<(!doctype html|html|head|body|h1|title)\b", re.IGNORECASE)
# How agents quote a status. Any other number, as in "Requested 402", is none.
_QUOTED_STATUS = re.compile(
    r"(?:\A\W*|\b(?:api|error|status(?:.?code)?|code|answered|http)\W{0,3}|\((?=\d{3}\)))([45]\d\d)\b"
    r"|\b([45]\d\d) (?:bad|unauthorized|payment|forbidden|not found|too many|internal|service|gateway)",
    re.IGNORECASE,
)


def classify_failure(message: str, status: int | None = None) -> ErrorClass:
    """Class a model API's failure by its HTTP status: the given one, or else the first that the message quotes."""
    words = re.sub(r"https?://\S+", "", message)[:2000]
    if status is None and (quoted := _QUOTED_STATUS.search(words)):
        status = int(quoted[1] or quoted[2])
    if status and status < 500 and status not in (401, 403, 408, 429) and _WEB_PAGE.search(words):
        return "setup"  # A filter or a gateway wrote it, so its words say nothing of the task.
    by_words, otherwise = _BY_STATUS.get(status) or ({}, "transport" if (status or 0) >= 500 else "other")
    found = (meaning for name, meaning in by_words.items() if re.search(_WORDS[name], words, re.IGNORECASE | re.DOTALL))
    return next(found, otherwise)


class HarnessError(Exception):
    exit_code = 3


class InputError(HarnessError):
    """Bad usage, config or input file."""

    exit_code = 2


class DaemonError(HarnessError):
    """The daemon could not be reached, or could not do what was asked."""


class ActorDied(DaemonError):
    """The actor stopped while it held the request. Its successor will take new ones."""


class Missing(HarnessError):
    """There is no grade, and that is not the agent's failure."""


class ModelApiError(HarnessError):
    def __init__(self, message: str, error_class: ErrorClass, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.error_class = error_class
        self.retry_after = retry_after


def first_cause(error: BaseException) -> BaseException:
    """The exception itself, out of the groups that nurseries wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = first_cause(error)
    return str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
