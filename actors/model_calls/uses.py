"""What the utility model is asked about a run. A new use is one more declaration here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import msgspec

from protocol.config.daemon import UtilityConfig
from protocol.errors import ErrorClass
from protocol.records import Run


@dataclass(frozen=True)
class Use:
    name: str  # The one key of the reply, and the field of the run that it fills if the answer is usable.
    question: str
    schema: Callable[[UtilityConfig], Any]  # The type of that key's value.
    max_tokens: int
    applies: Callable[[Run], bool] = lambda run: True

    def reply_type(self, config: UtilityConfig) -> type[msgspec.Struct]:
        return msgspec.defstruct(self.name, [(self.name, self.schema(config))], forbid_unknown_fields=True)


def _text(most: int) -> Any:
    return Annotated[str, msgspec.Meta(min_length=1, max_length=most)]


def _one_of(words: tuple[str, ...]) -> Any:
    return Literal[words]


def _up_to(most: int, kind: Any) -> Any:
    return Annotated[tuple[kind, ...], msgspec.Meta(max_length=most)]


TITLE = Use(
    "title",
    "Name this run in three to eight words that say what its task was.",
    lambda config: _text(80),
    max_tokens=200,
    applies=lambda run: run.title is None,
)

USES = (
    TITLE,
    Use(
        "tags",
        "Choose up to three tags that fit its task.",
        lambda config: _up_to(3, _one_of(config.tags)),
        max_tokens=200,
    ),
    Use(
        "summary",
        "Say in one or two sentences what the agent did, and how it ended.",
        lambda config: _text(400),
        max_tokens=400,
    ),
    Use(
        "error_class",
        "Say why it failed: auth (a refused key), setup (a missing program, model or setting), quota (a rate or "
        "spending limit), timeout, transport (the network or a server), overflow (too much for the model's context), "
        "refusal (the model would not do it), or other.",
        lambda config: _one_of(get_args(ErrorClass)),
        max_tokens=200,
        applies=lambda run: run.outcome == "failed" and not run.outcome_source and run.error_class in (None, "other"),
    ),
)
