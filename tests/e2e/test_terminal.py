"""What a person sees in a terminal window, and of a whole repository."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

from rich.cells import cell_len

from tests.support.world import ANSWER_IS_RIGHT, HARNESS

WIDTH = 72


def in_a_window(world, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, WIDTH, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env, shown = world.env | {"TERM": "xterm", "LANG": "C.UTF-8"}, b""
    with subprocess.Popen([HARNESS, *arguments], env=env, cwd=world.repo, **streams):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode())


def test_a_window_gets_a_live_view_and_a_result_that_fits_it(world):
    world.case(ANSWER_IS_RIGHT, {"type": "final_regex", "pattern": "[bold]never[/bold]"}, name="日本語の事例")
    world.agent("import time; time.sleep(0.3); finish('right' if has_skill and load() else 'wrong')")
    live, _, result = in_a_window(world, "eval", "run", "--fixed", "--trials", "6", "--concurrency", "2").partition(
        "PASS"
    )
    assert "delta so far" in live
    assert re.search(r"guide on mine +0\.50 in \d +0\.00 in \d +\+0\.50 +[12]", live)
    result = result.partition("Trials: ")[0]
    assert max(map(cell_len, result.splitlines())) <= WIDTH
    assert "matches /[bold]never[/bold]/" in " ".join(result.split())
    assert result.index("never passed") < result.index("passed  ")


def test_a_repository_is_a_row_to_a_skill_with_the_worst_first(world, tmp_path):
    for name in ("alpha", "beta", "gamma", "guide"):
        world.skill(name)
        world.case(skill=name)
    world.agent("finish('right' if has_skill and load() else 'wrong')")
    markdown = tmp_path / "summary.md"
    done = world.run("eval", "run", "--fixed", "--trials", 5, "--markdown", markdown, code=1)
    rows = [line.split()[:5] for line in done.stdout.splitlines() if " mine " in line]
    assert [row[1] for row in rows] == ["alpha", "beta", "gamma", "guide"]
    assert rows[-1] == ["PASS", "guide", "mine", "+1.00", "100%"]
    assert "The agent loaded repo/guide and not this skill in 5 of 5 trials" in done.stdout
    assert len(done.stdout.splitlines()) < 14
    assert "\x1b" not in done.stdout + done.stderr
    assert "| PASS | guide | mine | +1.00 | 100% |" in markdown.read_text()

    opened = tmp_path / "opened"
    world.env["BROWSER"] = f"sh -c 'echo \"$0\" > {opened}' %s"
    page = world.run("eval", "report", "last", "--open", code=0).stdout.strip()
    assert opened.read_text().strip().endswith(os.path.basename(page))
