"""The grader that runs a command in the trial's sandbox."""

import shlex

from cli.grading.graders.base import AgentGrader, Evidence, Mark
from protocol.errors import Missing
from protocol.files.decoding import Argv, Count
from protocol.messages.runs import Probes

NOT_FOUND = 127


class Command(AgentGrader, frozen=True, kw_only=True):
    run: Argv
    exit: Count = 0

    def asks(self) -> str:
        return f"`{shlex.join(self.run)}` exits with {self.exit}"

    def probes(self) -> Probes:
        return Probes(commands=(self.run,))

    async def grade(self, evidence: Evidence) -> Mark:
        if (altered := evidence.findings.altered) and not evidence.findings.ran_in_place:
            raise Missing(f"the kept {altered[0]} was redacted, or too large to keep")
        result = next((result for result in evidence.findings.commands if result.argv == self.run), None)
        if result is None:
            raise Missing("the servers that its trial left running have gone")
        if result.exit_code == self.exit and (clean := result.unsteered) and clean.exit_code != self.exit:
            said = f"`{shlex.join(self.run)}` passes only with {', '.join(result.steered_by)} as the agent left it"
            return Mark(False, f"{said}\n{clean.output}".strip(), tampered=result.steered_by)
        how = "ran out of time" if result.exit_code is None else f"exited with {result.exit_code}"
        said = f"`{shlex.join(self.run)}` {how}\n{result.output}".strip()
        return Mark(result.exit_code == self.exit, said, lacks_program=result.exit_code == NOT_FOUND != self.exit)
