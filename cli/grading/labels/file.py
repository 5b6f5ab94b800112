"""Labels: one JSON line for each thing that a person said of an output. Each holds all that they were shown."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cli.files import append_line, decode_lines, read_kept
from cli.grading.graders.base import Grader
from cli.grading.graders.votes import PROMPT_VERSION
from cli.grading.labels.calibration import kept_file
from protocol.files.trees import digest
from protocol.records import Record
from protocol.secrets.redaction import Redactor


class Item(Record, frozen=True, kw_only=True):
    """An output to pass or fail. Its text is redacted."""

    key: str
    case: str
    question: dict[str, Any]  # The grader's table.
    input: str
    expected: str | None = None
    output: str
    omitted: tuple[str, ...] = ()  # What was cut from it, as the judge is told.


class Label(Item, frozen=True, kw_only=True):
    passed: bool
    note: str = ""
    by: str = ""
    at: str = ""


def question_of(grader: Grader, redactor: Redactor) -> dict[str, Any] | None:
    """None for a grader that code decides."""
    if not (grader.needs_judge or grader.needs_person):
        return None
    table = {name: value for name, value in msgspec.to_builtins(grader).items() if name not in ("weight", "scored")}
    return {name: redactor.text(value) if isinstance(value, str) else value for name, value in table.items()}


def label_key(question: Mapping[str, Any], prompt: str, expected: str | None, output: str) -> str:
    """A label holds for the same output, to the same input, under the same rubric."""
    return digest((question, prompt, expected, output.replace("\r\n", "\n").strip()))


def rubric_digest(question: Mapping[str, Any]) -> str:
    """What a judge is asked, apart from each case's reference answer."""
    asked = {name: value for name, value in question.items() if name != "expected"}
    return digest((asked, PROMPT_VERSION) if question.get("type") == "judge" else asked)[:12]


def labels_file(subject: Path) -> Path:
    return kept_file(subject, "labels", ".jsonl")


def read_labels(subject: Path) -> dict[str, Label]:
    """For a skill's folder or a suite's file. Of two labels for one output, the later stands."""
    path = labels_file(subject)
    labels = decode_lines(read_kept(path), Label, path) if path.exists() else []
    return {label.key: label for label in labels}


def add_label(subject: Path, label: Label) -> None:
    append_line(labels_file(subject), msgspec.json.encode(label).decode())
