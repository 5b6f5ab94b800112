"""A user's machine for one test: its own HOME, config and state, and the installed `harness` command."""

import glob
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import tomlkit

from cli.client import daemon
from protocol.messages.control import GetStatus
from tests.support.forking import Forked

HARNESS = str(Path(sys.executable).with_name("harness"))
ANSWER_IS_RIGHT = {"type": "final_regex", "pattern": "right"}

# What every scripted jsonl agent starts with.
PRELUDE = """\
import glob, json, os, subprocess, sys, time
prompt = sys.stdin.read()
projected = sorted(glob.glob(os.path.expanduser("~/.agents/skills/*/SKILL.md")))
mine = os.path.expanduser("~/.agents/skills/guide/SKILL.md")
has_skill = os.path.exists(mine)
def emit(type, **event): print(json.dumps({"type": type, **event}), flush=True)
def finish(text, cost=0.01, tokens=1000):
    emit("turn", tokens_in=tokens, tokens_out=0, cost_usd=cost)
    emit("result", text=text)
def load():
    emit("tool_call", tool="read", path=mine)
    return open(mine).read()
def post(url, body, headers={}):
    import urllib.request
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json", **headers})
    return json.load(urllib.request.urlopen(request))
def mcp(tool, **arguments):
    token = os.environ["HARNESS_MCP_TOKEN"]
    headers = {"Authorization": "Bearer " + token, "Accept": "application/json, text/event-stream"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    result = post(os.environ["HARNESS_MCP_URL"], body, headers)["result"]
    emit("tool_call", tool=tool, is_error=bool(result.get("isError")), **arguments)
    return result["content"][0]["text"]
"""
HELPED = "finish('right' if has_skill and load() else 'wrong')"


class Switch:
    """A value outside the sandbox, and so outside every key. Agents read it with the Python expression `read`."""

    def __init__(self, serve, value):
        self.value = value
        self.server = serve(lambda seen: json.dumps(self.value(seen.model) if callable(self.value) else self.value))
        asked = f"post('{self.server.url}/chat/completions', {{'model': 'with' if has_skill else 'without'}})"
        self.read = f"json.loads({asked}['choices'][0]['message']['content'])"

    @property
    def reads(self):
        return len(self.server.seen)

    def cycle(self, **arms):
        """Give each arm these values in turn."""
        turns = {arm.rstrip("_"): itertools.cycle(values) for arm, values in arms.items()}
        self.value = lambda arm: next(turns[arm])


class World:
    def __init__(self, root, fork_server=None):
        """With a `fork_server`, `run` is quick. `start` always uses the installed command."""
        self.root, self.fork_server = root, fork_server
        self.home, self.state, self.temp = root / "home", root / "state", root / "tmp"
        self.repo, self.config_file = root / "repo", root / "config" / "harness.toml"
        for folder in (self.home, self.temp, self.repo, self.config_file.parent):
            folder.mkdir(parents=True)
        self.config = {}
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "LANG": "C.UTF-8",
            "HARNESS_CONFIG": str(self.config_file),
            "HARNESS_STATE_DIR": str(self.state),
        }
        self._started = []

    def configure(self, **tables):
        """Merge these tables into the config file."""
        for name, table in tables.items():
            self.config.setdefault(name, {}).update(table)
        self.config_file.write_text(tomlkit.dumps(self.config))

    def env_file(self, name, **values):
        path = self.config_file.parent / name
        path.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
        path.chmod(0o600)
        return str(path)

    def agent(self, code=HELPED, name="mine", **target):
        """A jsonl target that runs `code` after the prelude."""
        script = self.root / f"{name}.py"
        script.write_text(PRELUDE + textwrap.dedent(code))
        command = [os.path.realpath(sys.executable), "-I", "-S", str(script)]
        self.configure(eval_target={name: {"adapter": "jsonl", "command": command, **_reaching(code), **target}})

    def judge(self, server, **more):
        env_file = self.env_file("model.env", MODEL_KEY="judge-key-0123456789")
        api = {
            "base_url": f"{server.url}/v1",
            "env_file": env_file,
            "api_key": "${MODEL_KEY}",
            "chat_model": "judge-model",
        }
        prices = {"judge-model": {"input_per_mtok": 1, "output_per_mtok": 1}}
        self.configure(model_api=api | more, budget={"prices": prices})

    def skill(self, slug="guide", description="How to fix the widget", body=None, files=None):
        folder = self.repo / "skills" / slug
        text = f"---\nname: {slug}\ndescription: {description}\n---\n{body or f'The steps of {slug}.'}\n"
        write_files(folder, {"SKILL.md": text, **(files or {})})
        return folder

    def case(self, *graders, skill="guide", name="one", files=None, **settings):
        if not (self.repo / "skills" / skill).exists():
            self.skill(skill)
        folder = self.repo / "skills" / skill / "evals" / name
        table = {
            "prompt": "Fix the widget.",
            **_reaching(f"{graders} {files}"),
            **settings,
            "grader": list(graders or [ANSWER_IS_RIGHT]),
        }
        write_files(folder, {"case.toml": tomlkit.dumps(table), **(files or {})})
        return folder

    def suite(self, target, cases, **top):
        """A plain suite. JSON is YAML too."""
        target = {"command": ["sh", "-c", target]} if isinstance(target, str) else target
        (self.repo / "suite.yaml").write_text(json.dumps({"target": target, "cases": cases, **top}, ensure_ascii=False))
        return "suite.yaml"

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.repo}
        process = subprocess.Popen([HARNESS, *map(str, arguments)], env=self.env, text=True, **pipes | options)
        self._started.append(process)
        return process

    def start_daemon(self):
        """`harnessd` in the foreground, as a service manager would run it."""
        self.state.mkdir(mode=0o700, exist_ok=True)
        with (self.state / "daemon.log").open("a") as log:
            process = subprocess.Popen([f"{HARNESS}d"], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._started.append(process)
        wait_until(lambda: process.poll() is not None or self.daemon_pid())
        return process

    def shell_agent(self, script, name="mine"):
        """A jsonl target that costs next to nothing to start. `finish TEXT` ends its run."""
        prelude = (
            """finish() { printf '{"type":"turn","cost_usd":0.0001}\\n{"type":"result","text":"%s"}\\n' "$1"; }; """
        )
        self.configure(
            eval_target={
                name: {"adapter": "jsonl", "command": ["/bin/sh", "-c", prelude + script], **_reaching(script)}
            }
        )

    def run(self, *arguments, code=None, timeout=180, stdin=None):
        # Python reads some variables only as it starts.
        is_usual = self.env["LANG"] == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_")) for name in self.env)
        if self.fork_server and is_usual:
            process, out, err = self._run_forked(arguments, stdin, timeout)
        else:
            process = self.start(*arguments, stdin=subprocess.PIPE)
            out, err = process.communicate(stdin, timeout=timeout)
        assert "Traceback" not in err, err
        assert code is None or process.returncode == code, (
            f"exit {process.returncode}\n{out[:900]}\n{err}\n{self.log()[-2000:]}"
        )
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def _run_forked(self, arguments, stdin, timeout):
        with ExitStack() as files:
            streams = [files.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
            streams[0].write(stdin or "")
            streams[0].seek(0)
            words = list(map(str, arguments))
            process = Forked(self.fork_server, "harness", words, env=self.env, cwd=self.repo, streams=streams)
            self._started.append(process)
            process.wait(timeout)
            for stream in streams:
                stream.seek(0)
            return process, streams[1].read(), streams[2].read()

    def json(self, *arguments, code=None, **options):
        done = self.run(*arguments, "--json", code=code, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def evaluate(self, *arguments, trials=None, code=None):
        """Run the suite, exactly `trials` times if given, and return `eval show`'s document."""
        size = ("--fixed", "--trials", trials) if trials else ()
        report = self.json("eval", "run", *size, *arguments, code=code)
        return self.json("eval", "show", report["suite_run_id"])

    def finals(self, report, arm):
        return [self.json("runs", trial["run_id"])["final"] for trial in of_arm(report, arm)]

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.repo, env=self.env, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def log(self):
        return (self.state / "daemon.log").read_text() if (self.state / "daemon.log").exists() else ""

    def daemon_pid(self):
        connection = daemon.try_connect(self.state)
        if connection is None:
            return None
        with connection:
            return daemon.ask(GetStatus(), self.state).pid

    def stop_daemon(self):
        if pid := self.daemon_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            wait_until(lambda: not is_alive(pid))

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        self.stop_daemon()


def _reaching(code):
    """A scripted agent or a grader may reach the test's servers that its code names."""
    hosts = sorted(set(re.findall(r"http://(127\.0\.0\.1:\d+)", code)))
    return {"allow_hosts": hosts} if hosts else {}


@contextmanager
def empty_world():
    """For a benchmark, which has no fixtures."""
    with tempfile.TemporaryDirectory() as folder, closing(World(Path(folder))) as world:
        yield world


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def of_arm(report, arm):
    return [trial for trial in report["trials"] if trial["arm"] == arm]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def paths_now(folder, pattern):
    """For a folder that is changing. pathlib's glob raises if one goes as it looks."""
    return glob.glob(pattern, root_dir=folder, recursive=True)


def processes_with(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value
