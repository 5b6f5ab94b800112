import pytest

from cli.engine import machine_load
from cli.measuring.evaluation import skill_eval
from cli.verdicts.plan import Options
from protocol.config import load_config
from tests.support.fake_client import evaluated


@pytest.fixture(autouse=True)
def roomy_machine(monkeypatch):
    monkeypatch.setattr(machine_load, "is_busy", lambda: False)
    monkeypatch.setattr(machine_load, "is_short_of_memory", lambda: False)
    monkeypatch.setattr(machine_load, "agents_that_fit", lambda: 64)


@pytest.fixture
def measure(world, monkeypatch):
    world.case()
    world.agent()
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    monkeypatch.setenv("HARNESS_STATE_DIR", str(world.state))
    monkeypatch.setenv("PATH", str(world.temp))

    async def run(client, *, resume=None, on_event=lambda event: None, interrupt=None, **options):
        planning = skill_eval(load_config(world.config_file), Options(paths=(str(world.repo),), **options), resume)
        return await evaluated(planning, client, on_event, interrupt)

    return run
