"""Graders of the files that the agent left."""

from pathlib import PurePosixPath

from msgspec import UNSET, UnsetType

from cli.grading.graders.base import AgentGrader, Evidence, Mark
from protocol.errors import Missing
from protocol.files.decoding import Text
from protocol.files.globs import matches_glob
from protocol.messages.runs import Findings, Probes


def inside_name(path: str) -> str:
    name = str(PurePosixPath(path.replace("\\", "/")))
    if name.startswith(("/", "~")) or ".." in name.split("/") or "\0" in name:
        raise ValueError("`path` must be relative to the workspace, and stay inside it")
    return name


class FileGrader(AgentGrader, frozen=True, kw_only=True):
    path: Text

    @property
    def name(self) -> str:
        return inside_name(self.path)

    def __post_init__(self) -> None:
        inside_name(self.path)

    def findings(self, evidence: Evidence) -> Findings:
        altered = evidence.findings.altered
        if any(f"{name}/".startswith(f"{self.name}/") or matches_glob(self.name, name) for name in altered):
            raise Missing(f"the kept {self.name} was redacted, or too large to keep")
        return evidence.findings


class FileExists(FileGrader, frozen=True, kw_only=True):
    absent: bool = False
    new: bool | UnsetType = UNSET  # Only a file that the agent created counts.

    def asks(self) -> str:
        return f"{self.name} {'does not exist' if self.absent else 'exists'}"

    def probes(self) -> Probes:
        return Probes(paths=(self.name,))

    async def grade(self, evidence: Evidence) -> Mark:
        exists = self._is_in(evidence.findings) or self._is_in(self.findings(evidence))
        said = ("was created", "was not created") if self.new else ("exists", "does not exist")
        return Mark(exists != self.absent, f"{self.name} {said[not exists]}")

    def _is_in(self, findings: Findings) -> bool:
        return any(matches_glob(self.name, name) for name in (findings.created if self.new else findings.existing))
