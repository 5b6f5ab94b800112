"""Real suite runs with an agent that flips a coin, against `harness eval plan`."""

import statistics

import pytest

from cli.statistics import wilson

SKILLS = 20

# One command measures many skills. The prompt names the skill and gives the pass rate without and with it.
AGENT = """\
read skill without with
rate=$without; [ -e "$HOME/.agents/skills/$skill" ] && rate=$with
[ $(($(od -An -N2 -tu2 /dev/urandom) % 100)) -lt $rate ] && answer=right || answer=wrong
echo '{"type": "turn", "cost_usd": 0.001}'
echo "{\\"type\\": \\"result\\", \\"text\\": \\"$answer\\"}"
"""


def real_and_planned(world, effect, skills=SKILLS, size=("--max-trials", 10)):
    world.configure(eval_target={"coin": {"adapter": "jsonl", "command": ["sh", "-c", AGENT]}})
    for number in range(skills):
        for name, rate in (("a", 30), ("b", 50)):
            world.case(skill=f"s{number}", name=name, prompt=f"s{number} {rate} {rate + effect}\n")
        (world.repo / f"r{number}").mkdir()  # Alone in its folder, so that no trial is given the others.
        (world.repo / "skills" / f"s{number}").rename(world.repo / f"r{number}" / f"s{number}")
    folders = sorted(world.repo.glob("r*/s*"))
    results = world.json("eval", "run", *folders, "--target", "coin", *size, "--max-cost-usd", 1000, timeout=1800)[
        "results"
    ]
    return results, world.json("eval", "plan", "--without", "0.3,0.5", "--effect", effect / 100, *size)


@pytest.mark.parametrize("effect", [0, 40])
def test_real_runs_agree_with_the_plan(world, effect):
    results, planned = real_and_planned(world, effect)
    passes, runs = sum(result["verdict"] == "pass" for result in results), [result["runs"] for result in results]
    # The coin is a real one, so the bounds are wide enough to hold in all but one run in 10,000.
    low, high = wilson(passes / 5, SKILLS / 5)
    assert len(results) == SKILLS
    assert low <= planned["pass"] <= high
    assert abs(statistics.mean(runs) - planned["mean_runs"]) <= 5 * max(statistics.stdev(runs), 4) / SKILLS**0.5
