"""`eval compare` and `--sections` on the demo's real model. It needs the `demo` extra."""

import importlib.util
import shutil
import tempfile
from pathlib import Path

from cli.commands.demo import SKILL
from tests.bench.figure import Figure
from tests.support.world import World, write_files

HEAD, _, FACTS = (SKILL / "SKILL.md").read_text().partition("# Ledger runbook\n\n")
LIES = {"7431": "8080", "ledgerctl rewind": "ledgerctl undo", "ledger-fire": "ops-room", "45": "10"}
IN_SECTIONS = f"""\
## History
Ledger was written by the payments team.

## Facts
{FACTS}
## Manners
Stay calm and be polite.
"""


def run(options):
    if not importlib.util.find_spec("xllamacpp"):
        yield Figure("The demo's model", "not run", beside="install the `demo` extra")
        return
    from cli.demo import model

    wrong = FACTS
    for fact, lie in LIES.items():
        wrong = wrong.replace(fact, lie)
    with model.served() as url, tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        target = {"adapter": "chat", "model": "demo", "base_url": url, "args": ["--temperature=0.5", "--max-tokens=40"]}
        world.configure(
            eval_target={"local": target}, budget={"prices": {"demo": {"input_per_mtok": 0, "output_per_mtok": 0}}}
        )
        for name, body in (("right", FACTS), ("wrong", wrong), ("long", IN_SECTIONS)):
            write_files(world.repo / name, {"SKILL.md": f"{HEAD}# Ledger runbook\n\n{body}"})
        shutil.copytree(SKILL / "evals", world.repo / "evals")
        try:
            for words in (("wrong", "right"), ("long", "--sections")):
                report = world.json("eval", "compare", *words, "--cases", "evals", code=0, timeout=1800)
                for each in report["comparisons"]:
                    what = f"{each['tested']} against {each['control']}"
                    measured = f"{each['verdict']}, {each['delta']:+.2f}"
                    target = {"right": "better", "without Facts": "worse"}.get(each["tested"], "")
                    met = each["verdict"] == target if target else None
                    low, high = each["delta_ci"]
                    yield Figure(what, measured, target, met, f"{low:+.2f} to {high:+.2f}, {each['trials']} trials")
        finally:
            world.close()
