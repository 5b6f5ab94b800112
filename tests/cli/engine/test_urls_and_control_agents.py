"""What a URL's trials are given, and a control on an agent of its own."""

import pytest
from msgspec.structs import replace

from actors.sandbox.network import network_for
from cli.measuring.evaluation import regrading, skill_eval
from cli.reports.summary import show_summary, summarise
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.errors import InputError
from protocol.messages.runs import Prepare
from protocol.system.confinement import host_rule
from tests.support.fake_client import FakeClient, evaluated


class Machine(FakeClient):
    def __init__(self, **sandbox):
        super().__init__(self._answer)
        self.sandbox, self.requests, self.offered, self.seconds = sandbox, [], [], 0

    def offer(self, upload):
        self.offered.append(upload)
        return upload.key

    def _answer(self, request):
        self.requests.append(request)
        return "right" if request.trial.arm == "with" else "wrong"

    async def ask(self, request, on_progress=None):
        answer = await super().ask(request, on_progress)
        return replace(answer, **self.sandbox) if isinstance(request, Prepare) else answer


@pytest.fixture
def from_url(world, measure, monkeypatch):
    """It comes after `measure`, which leaves no git on PATH."""
    monkeypatch.setenv("PATH", world.env["PATH"])
    keys = world.env_file("keys.env", MODEL_KEY="model-key-0123456789", DEPLOY_KEY="deploy-key-0123456789")
    relayed = {"relay": True, "base_url": "http://127.0.0.1:9/v1", "secrets_env": ["MODEL_KEY", "DEPLOY_KEY"]}
    world.agent(env_file=keys, **relayed)

    async def run(client, inner="skills/guide", resume=None, **options):
        world.commit()
        chosen = Options(paths=() if resume else (f"file://{world.repo}#{inner}",), **options)
        return await evaluated(skill_eval(load_config(world.config_file), chosen, resume), client)

    return run


async def test_a_url_gets_nothing_of_the_users_but_the_way_to_the_model(world, from_url, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://index.test/simple")
    (tool := world.root / "tool").write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    world.configure(eval={"expose": [str(world.temp)], "allow_hosts": ["of-the-config.test"]})
    world.config["eval_target"]["mine"] |= {
        "allow_hosts": ["of-the-target.test"],
        "env": {"UV_INDEX": "http://uv.test", "TOOL_BASE_URL": "http://tool.test"},
    }
    world.configure()
    env = {"PIP_INDEX_URL": "http://of-the-case.test"}
    folder = world.case(allow_hosts=["of-the-case.test"], env=env, setup=[str(tool)], max_memory_mb=10**6)
    (folder.parents[1] / "notes.md").symlink_to(tool)

    report = await from_url(client := Machine(), allow_host=("granted.test",))

    request = client.requests[0]
    spec, network = request.workspace, network_for(request.workspace.isolation, request.workspace, request.agent)
    assert report.verdict == "pass" and f"From file://{world.repo} at " in " ".join(report.results[0].notes)
    assert (list(request.agent.secrets), list(request.agent.target.env)) == (["MODEL_KEY"], ["TOOL_BASE_URL"])
    assert network.allowed == (host_rule("granted.test"),)
    assert "PIP_INDEX_URL" not in network.settings and spec.limits.max_memory_mb == 8192
    assert not spec.isolation.expose and str(tool) not in spec.isolation.programs
    assert "notes.md" not in str(client.offered)
    with pytest.raises(InputError, match="cannot be graded again"):
        await regrading(load_config(world.config_file), report.suite_run_id, None, None, None)(client)


@pytest.mark.parametrize(
    ("grant", "sandbox", "case", "target"),
    [
        ("unsandboxed", {"sandbox": "none", "has_own_loopback": False}, {}, {}),
        ("landlock", {"sandbox": "landlock"}, {}, {}),
        ("shared-loopback", {"sandbox": "srt", "has_own_loopback": False}, {}, {}),
        ("host-network", {}, {"network": "host"}, {}),
        ("unrelayed", {}, {}, {"relay": False}),
        ("build", {}, {"image": "an-image"}, {}),
    ],
)
async def test_a_url_is_refused_what_is_not_granted(world, from_url, grant, sandbox, case, target):
    world.case(**case)
    world.configure(eval_target={"mine": world.config["eval_target"]["mine"] | target})
    with pytest.raises(InputError, match=f"add --grant {grant}"):
        await from_url(client := Machine(**sandbox))
    assert not client.started
    if grant != "build":  # That would need a container engine.
        assert (await from_url(client, grant=(grant,))).verdict == "pass"
        assert list(client.requests[0].agent.secrets) == ["MODEL_KEY"]


async def test_a_resumed_url_is_held_as_it_was(world, from_url):
    world.case(allow_hosts=["of-the-case.test"])
    first = await from_url(client := Machine(), max_cost_usd=0.04)
    second = await from_url(client, resume=first.suite_run_id, max_cost_usd=1)
    assert (first.verdict, second.verdict, len(client.started)) == ("partial", "pass", 10)
    assert all(request.workspace.is_foreign and not request.workspace.allow_hosts for request in client.requests)


@pytest.mark.parametrize(
    ("inner", "said"), [("../..", "has no ../.."), ("gone", "has no gone"), ("skills/bare", "--cases")]
)
async def test_a_url_that_names_nothing_to_measure_says_so(world, from_url, inner, said):
    world.skill("bare")
    with pytest.raises(InputError, match=said):
        await from_url(Machine(), inner)


@pytest.mark.parametrize(("cap", "verdict"), [(20, "same"), (0.25, "inconclusive")])
async def test_a_small_model_with_the_skill_against_a_large_one_without(world, measure, capsys, cap, verdict):
    world.agent(name="large")
    for name in "bcd":
        world.case(name=name)

    def agent(request):
        return "wrong" if request.trial.case == "b" else "right"

    class Priced(FakeClient):
        async def _run(self, request, on_progress):
            self.cost_usd = 0.05 if request.trial.target == "large" else 0.01
            return await super()._run(request, on_progress)

    client, skill = Priced(agent), str(world.repo / "skills/guide")
    client.seconds = 0
    asked = {"labels": ("none", "guide"), "control_agent": "large", "max_cost_usd": cap, "concurrency": 1}
    report = await evaluated(
        skill_eval(load_config(world.config_file), Options(paths=("none", skill), **asked)), client
    )

    (found,) = report.comparisons
    assert {(trial.arm, trial.target) for trial in client.started} == {("guide", "mine"), ("none on large", "large")}
    assert (found.verdict, found.score, found.control_score) == (verdict, 0.75, 0.75)
    assert found.delta_ci[0] < 0 < found.delta_ci[1]
    assert (found.cost_per_success_usd, found.control_cost_per_success_usd) == pytest.approx((0.01 / 0.75, 0.05 / 0.75))
    show_summary(summarise(report))
    assert "On mine it scores 0.75, and a success costs $0.0133" in " ".join(capsys.readouterr().out.split())
