"""The grader of a Harbor task: the reward that its tests write is the score."""

import msgspec

from cli.grading.graders.base import AgentGrader, Evidence, Mark
from cli.statistics import TOLERANCE
from protocol.errors import Missing
from protocol.messages.containers import REWARD_FILES, VERIFIER_SCRIPT
from protocol.messages.runs import Probes


class Reward(AgentGrader, frozen=True, kw_only=True):
    def probes(self) -> Probes:
        return Probes(commands=((VERIFIER_SCRIPT,),))

    async def grade(self, evidence: Evidence) -> Mark:
        findings = evidence.findings
        if not findings.commands:
            raise Missing("a Harbor task is verified in the agent's own container, which has gone")
        tests = findings.commands[-1]
        try:
            if tests.exit_code is None:
                raise ValueError("ran out of time")
            score = _reward(findings.contents)
            if score < 1 and findings.missed_by_tests:  # Most tests install their tools first, and give 0 without them.
                raise ValueError(
                    f"could not reach {', '.join(findings.missed_by_tests[:5])}, and gave a reward of {score:g}. "
                    "Check the network. Name a private address in `allow_hosts` under [container], and one that the "
                    "tests do not need in `deny_hosts` under [eval]"
                )
        except ValueError as error:
            raise Missing(f"tests/test.sh {error}\n{tests.output}".strip()) from None
        return Mark(score >= 1 - TOLERANCE, f"the reward is {score:g}\n{tests.output}".strip(), score=score)


def _reward(files: dict[str, bytes]) -> float:
    path = next((path for path in REWARD_FILES if path in files), None)
    if path is None:
        raise ValueError(f"wrote no reward to {' or '.join(REWARD_FILES)}")
    try:
        is_json = path.endswith(".json")
        rewards = msgspec.json.decode(files[path], type=dict[str, float]) if is_json else {"": float(files[path])}
    except ValueError:
        raise ValueError(f"left a {path} that is not a reward: {files[path][:80]!r}") from None
    if len(rewards) != 1 and "reward" not in rewards:
        raise ValueError(f"left {len(rewards)} rewards in {path}, and none is named `reward`")
    reward = rewards.get("reward", next(iter(rewards.values())))
    if not 0 <= reward <= 1:
        raise ValueError(f"gave a reward of {reward:g}, and a score is from 0 to 1")
    return reward
