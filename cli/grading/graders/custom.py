"""The grader that hands the final message to a command. The text is never part of the command line."""

from typing import ClassVar

from cli.grading.graders.base import Evidence, Grader, Mark
from protocol.errors import Missing
from protocol.files.decoding import Argv, Text

MAX_VARIABLE_BYTES = 100_000  # Linux takes 128 KiB.
_NOT_STARTED = (126, 127)


class Custom(Grader, frozen=True, kw_only=True):
    needs_shell: ClassVar[bool] = True

    command: Text | Argv  # Text is a line for `sh`.
    expected: str = ""

    def __post_init__(self) -> None:
        if "\0" in self.command or not "".join(self.command).strip():
            raise ValueError("`command` is blank, or holds a NUL")
        if not _fits(self.expected):
            raise ValueError(f"`expected` must fit a variable: no NUL, and at most {MAX_VARIABLE_BYTES:,} bytes")

    async def grade(self, evidence: Evidence) -> Mark:
        if evidence.shell is None:
            raise Missing("there is nowhere to run the command")
        argv = ("/bin/sh", "-c", self.command) if isinstance(self.command, str) else self.command
        env = {"HARNESS_EXPECTED": self.expected}
        if _fits(evidence.prompt):
            env["HARNESS_INPUT"] = evidence.prompt
        result = await evidence.shell(argv, evidence.answer(), env)
        if result.exit_code is None or result.exit_code in _NOT_STARTED:  # The grader is broken, not the answer.
            how = "ran out of time" if result.exit_code is None else "could not be started"
            raise Missing(f"the command {how}\n{result.output}".strip())
        return Mark(result.exit_code == 0, f"exited with {result.exit_code}\n{result.output}".strip())


def _fits(text: str) -> bool:
    return "\0" not in text and len(text.encode()) <= MAX_VARIABLE_BYTES
