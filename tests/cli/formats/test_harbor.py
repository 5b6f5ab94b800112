import pytest
import trio

from cli.formats.harbor import load_task
from cli.grading.graders.base import Evidence
from cli.grading.graders.reward import Reward
from protocol.errors import InputError, Missing
from protocol.messages.runs import CommandResult, Findings
from protocol.records import Run
from tests.support.world import write_files

TASK = {
    "task.toml": 'stray = 1\n[environment]\nimage = "x"\ngpus = 0\nmemory = "1.5G"\n[agent]\ntimeout_sec = 30\n',
    "instruction.md": "<!-- a canary line -->\n# CANARY 123\n\n# Title\nKeep the canary alive.\n",
    "environment/Dockerfile": "FROM scratch\n",
    "tests/test.sh": "#!/bin/sh\ntrue\n",
}


def loaded(folder, files):
    write_files(folder, {name: text for name, text in (TASK | files).items() if text is not None})
    return load_task(folder)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_task_is_read_however_it_was_saved(tmp_path, saved):
    case = loaded(tmp_path, {name: saved(text) for name, text in TASK.items()})

    assert case.prompt == "# Title\nKeep the canary alive.\n"
    assert (case.timeout_seconds, case.task.memory_mb, case.network, case.image) == (30, 1536, None, None)
    assert (case.checks["test.sh"].data, case.dockerfile.recipe) == (b"#!/bin/sh\ntrue\n", "FROM scratch\n")


def test_a_prebuilt_image_is_taken_and_no_internet_means_none(tmp_path):
    case = loaded(tmp_path, {"task.toml": '[environment]\ndocker_image = "a/b:1"\nallow_internet = false'})

    assert (case.image, case.dockerfile, case.network) == ("a/b:1", None, "none")


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"environment/docker-compose.yaml": ""}, "compose files"),
        ({"task.toml": "environment.gpus = 1"}, "GPUs"),
        ({"task.toml": "[[steps]]\nname = 'a'"}, "several steps"),
        ({"task.toml": "[[environment.mcp_servers]]\nname = 'a'"}, "MCP servers"),
        ({"task.toml": "verifier.environment_mode = 'separate'"}, "separate verifier"),
        ({"task.toml": "environment.network_mode = 'allowlist'"}, "allowlist"),
        ({"task.toml": "agent.network_mode = 'no-network'"}, "network_mode"),
        ({"task.toml": "verifier.env.KEY = '${OPENAI_API_KEY}'"}, "verifier.env.KEY"),
        ({"task.toml": "agent.timeout_sec = 'soon'"}, "agent.timeout_sec"),
        ({"task.toml": "environment = 3"}, "environment"),
        ({"task.toml": "environment.memory = 'lots'"}, "environment.memory"),
        ({"instruction.md": "# canary\n"}, "is empty"),
        ({"tests/test.sh": None}, "needs tests"),
        ({"environment/Dockerfile": None, "environment/data": ""}, "needs Dockerfile"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, files, named):
    with pytest.raises(InputError, match=named):
        loaded(tmp_path, files)


def graded(exit_code=0, refused=(), **files):
    tests = CommandResult(argv=(), exit_code=exit_code, output="")
    contents = {f"/logs/verifier/reward.{kind}": text.encode() for kind, text in files.items()}
    found = Findings(commands=(tests,), contents=contents, missed_by_tests=refused)
    return trio.run(Reward(type="reward").grade, Evidence("", Run(run_id="", name="", started_at=0), None, found))


@pytest.mark.parametrize(
    ("given", "score"),
    [
        ({"txt": "1\n", "exit_code": 1}, 1),
        ({"txt": " .25\r\n"}, 0.25),
        ({"txt": "1", "json": '{"accuracy": 0}'}, 0),
        ({"json": '{"time": 80, "reward": 0.5}'}, 0.5),
        ({"txt": "1", "refused": ("mirror.corp",)}, 1),
    ],
)
def test_the_reward_is_the_score(given, score):
    mark = graded(**given)

    assert (mark.score, mark.passed) == (score, score == 1)


@pytest.mark.parametrize(
    "given",
    [
        {},
        *({"txt": text} for text in ("", "nan", "2", "-1", "passed")),
        *({"json": text, "txt": "1"} for text in ("", "{}", '{"a": 1, "b": 0}', '{"reward": "1"}')),
        {"txt": "1", "exit_code": None},
        {"txt": "0", "refused": ("mirror.corp",)},
    ],
)
def test_any_other_reward_is_no_score(given):
    with pytest.raises(Missing):
        graded(**given)
