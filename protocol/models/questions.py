"""One question to a model, with no tools: what a judge is asked, through an API or through an agent's program."""

import base64
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from protocol.files.trees import Tree


class Image(msgspec.Struct, frozen=True):
    kind: Literal["png", "jpeg"]
    data: bytes

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class Question:
    """The parts are in the order in which they are sent. Providers cache the start that requests share."""

    instructions: str
    context: str
    images: tuple[Image, ...] = ()
    ending: str = ""  # What differs between the questions about one context.
    holds_up_a_trial: bool = False  # An agent waits for the answer.

    @property
    def text(self) -> str:
        return f"{self.context}\n\n{self.ending}" if self.ending else self.context


@dataclass(frozen=True)
class Asking:
    """What to add to an agent's usual launch, so that it only answers a question."""

    prompt: str
    args: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
    files: Tree = field(default_factory=dict)  # Its workspace.
