"""The entry point, and completion in a real bash."""

import shlex
import subprocess
import sys

from cli.main import COMMANDS


def test_the_version_imports_no_command_and_no_library():
    code = "import atexit, sys; before = set(sys.modules); atexit.register(lambda: print(*set(sys.modules) - before))\n"
    done = subprocess.run(
        [sys.executable, "-I", "-c", code + "from cli.main import main; main(['--version'])"],
        capture_output=True,
        text=True,
        check=True,
    )
    version, modules = done.stdout.splitlines()
    assert version.startswith("harness ")
    loaded = {name for name in modules.split() if name.partition(".")[0] not in sys.stdlib_module_names}
    tuning = {"protocol.system", "protocol.system.tuning", "httpx._main"}  # The last is only marked as absent.
    assert loaded == {"cli", "cli.main", "protocol", "protocol.errors", *tuning}


def test_bash_completes_commands_options_choices_and_paths(world):
    (world.repo / "my skills").mkdir()
    (world.repo / "my notes.txt").touch()
    script = world.root / "harness.bash"
    script.write_text(world.run("completion", "bash", code=0).stdout)

    def complete(line):
        words = ["harness", *line.split(" ")]
        code = (
            f"source {shlex.quote(str(script))}; COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}; "
            """$(complete -p harness | sed 's/.*-F \\([^ ]*\\).*/\\1/'); printf '%s\\n' "${COMPREPLY[@]}" """
        )
        done = subprocess.run(["bash", "-c", code], cwd=world.repo, env=world.env, capture_output=True, text=True)
        assert not done.stderr
        return sorted(done.stdout.splitlines())

    assert complete("") == sorted(name for name in COMMANDS if " " not in name)
    assert complete("eval re") == ["regrade", "report", "retrieval"]
    assert complete("eval run --max") == ["--max-cost-usd", "--max-trials"]
    assert complete("eval run --agent cl") == ["claude-code"]
    assert complete("eval run --delivery ") == ["project", "search"]
    assert complete("eval run --state my") == ["my skills"]
    assert complete("eval run --fresh my") == complete("suite run my") == ["my notes.txt", "my skills"]


def test_zsh_and_fish_get_every_command(world):
    for shell in ("zsh", "fish"):
        script = world.run("completion", shell, code=0).stdout
        assert all(name.rpartition(" ")[2] in script for name in COMMANDS)
