"""Graders of the final message."""

from cli.graders.base import Evidence, Grader, Mark, compile_pattern, match_pattern
from protocol.strict import Text


class FinalRegex(Grader, frozen=True, kw_only=True):
    pattern: Text

    def __post_init__(self) -> None:
        compile_pattern(self.pattern)

    async def grade(self, evidence: Evidence) -> Mark:
        return match_pattern(self.pattern, evidence.final, "the final message")
