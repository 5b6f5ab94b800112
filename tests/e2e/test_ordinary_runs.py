"""Agents make mistakes on any day. Those must not cost a verdict."""

import pytest

# In one trial of three it tries a missing tool, a dead link or a closed port, and prints what it is told.
BLUNDERS = r"""
case $(( $(od -An -N1 -tu1 /dev/urandom) % 9 )) in
  0) said=$(no-such-tool 2>&1) ;;
  1) said=$(curl -sSm 5 http://docs.no-such-name.invalid/guide 2>&1) ;;
  2) said=$(curl -sSm 5 http://localhost:$PORT/ 2>&1) ;;
esac
[ -z "$said" ] || echo '{"type":"tool_call","tool":"bash","command":"try it","is_error":true}'
echo "$said" >&2
"""


@pytest.mark.parametrize(("body", "verdict"), [("Answer: right", "pass"), ("Be careful.", "fail")])
def test_twenty_ordinary_runs_get_their_verdicts(world, dead_url, body, verdict):
    for number in range(20):
        world.skill(f"guide-{number}", body=body)
        for name in "abcdef":
            world.case(skill=f"guide-{number}", name=name, env={"PORT": dead_url.rpartition(":")[2]})
    world.shell_agent(
        BLUNDERS + 'grep -qs "Answer: right" "$HOME"/.agents/skills/*/SKILL.md && finish right || finish no'
    )
    report = world.json("eval", "run", "--alone")
    assert [result["verdict"] for result in report["results"]] == [verdict] * 20
