"""kill -9 of the daemon and the command, 200 times."""

import itertools
import random
import tempfile
from pathlib import Path

from tests.bench.figure import Figure
from tests.faults.killing import kill_and_resume
from tests.support.world import World

KILLS = 200


def run(options):
    hits, faults = 0, []
    for seed in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            world = World(Path(folder))
            try:
                hits += kill_and_resume(world, random.Random(seed), kills=10, trials=60)
            except AssertionError as error:
                faults.append(f"seed {seed}: {error}")
            finally:
                world.close()
        if hits >= KILLS or faults:
            break
    what = "kills that lost, doubled or left behind something"
    yield Figure(what, f"{len(faults)} of {hits}", "none", not faults, "".join(faults))
