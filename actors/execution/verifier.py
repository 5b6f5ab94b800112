"""Runs a Harbor task's solution and tests, in the container that the agent has left."""

from actors.execution.sandbox_services import masked
from actors.execution.trial_folders import run_command
from actors.sandbox import Sandbox
from actors.sandbox.container.sandbox import ContainerSandbox
from protocol.files.trees import Tree
from protocol.messages.containers import REWARD_FILES, REWARD_FOLDER, VERIFIER_SCRIPT, HarborTask
from protocol.messages.runs import CommandResult, Findings, WorkspaceSpec
from protocol.secrets.redaction import Redactor


def _shell(script: str) -> list[str]:
    return ["/bin/sh", "-c", f'exec "$(command -v bash || echo sh)" -c {script}']  # A script need have no #! line.


async def solve(sandbox: Sandbox, spec: WorkspaceSpec, task: HarborTask, solution: Tree) -> CommandResult:
    assert isinstance(sandbox, ContainerSandbox)
    await sandbox.put("/solution", solution, sandbox.user, afresh=True)
    env = spec.env | dict(task.solution_env)
    return await run_command(sandbox, _shell("/solution/solve.sh"), env, spec.seconds, lingers=True)


async def verify(
    sandbox: Sandbox, spec: WorkspaceSpec, task: HarborTask, tests: Tree, redactor: Redactor, work: str = ""
) -> Findings:
    """Both arms are tested alike, with the image's skills back in place. A reward that the agent wrote is removed.

    `work` is what the agent wrote. A dead link in that is its own mistake, and no download of the tests.
    """
    assert isinstance(sandbox, ContainerSandbox)
    await sandbox.hand_over(task.verifier_user)
    await sandbox.put("/tests", tests, sandbox.user, afresh=True)
    await sandbox.put(REWARD_FOLDER, {}, sandbox.user, afresh=True)
    traffic, refused_before = sandbox.traffic, sandbox.traffic.refused
    traffic.refused, traffic.unreachable, traffic.proxy_failure = set(), set(), None
    env = spec.env | dict(task.verifier_env)
    result = await run_command(sandbox, _shell(VERIFIER_SCRIPT), env, task.verifier_seconds, redactor)
    missed = traffic.refused | {place for place in traffic.unreachable if place.rsplit(":", 1)[0] not in work}
    traffic.refused |= refused_before
    return Findings(
        commands=(result,),
        contents=await sandbox.read(REWARD_FILES),
        refused_hosts=masked(traffic.refused, redactor),
        missed_by_tests=masked(missed, redactor),
    )
