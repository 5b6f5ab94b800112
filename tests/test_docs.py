"""The manual is true: its links lead somewhere, its guides run as printed, and its messages are the real ones."""

import ast
import re
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from cli.main import build_parser
from tests.support import manual
from tests.support.world import wait_until, write_files

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
GUIDES = [ROOT / "README.md", ROOT / "docs" / "concepts.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = r"(?:.*(?:\\|&&)\n)*.*\n"
# These need the internet or a real login, or are this test's own runner. tests/e2e/test_first_day.py runs the demo.
NOT_RUN = ("uv tool install", "export ", "./ops/")


def name_of(page):
    return str(page.relative_to(ROOT))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands_in(page):
    """Each command, with the lines of output that the page shows for it."""
    for language, _, block in BLOCK.findall(page.read_text()):
        if language == "console":
            for command, shown in re.findall(rf"(?m)^\$ ({COMMAND})((?:(?!\$ ).*\n)*)", block):
                yield command.strip(), shown.splitlines()
        elif language == "sh":
            yield from ((command.strip(), None) for command in re.findall(COMMAND, block) if command.strip())


def shape(text):
    """What stays the same from run to run, and in a window of any width."""
    text = re.sub(r"\b[0-9a-f]{7,}\b|\d+(?:[.,:-]\d+)*", "0", text)
    return re.sub(r"(?<=\w)s\b|\s+", "", text)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_table_is_read_as_one(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    assert [block.content for block in blocks if block.type == "inline" and block.content.startswith("|")] == []


def test_the_files_that_point_to_a_page_name_one_that_exists():
    search = ["git", "grep", "-ohE", r"docs/[a-z/-]+\.md", "--", ":!tests", ":!*.md"]
    named = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_commands_are_understood():
    parser = build_parser()
    lines = [command.replace("\\\n", " ") for page in PAGES for command, _ in commands_in(page)]
    commands = [re.split(r" [|>&]", line)[0] for line in lines if re.match(r"harness \w", line)]
    assert len(commands) > 30
    for command in commands:
        assert parser.parse_args(shlex.split(command, comments=True)[1:]).run, command


def test_the_guides_are_short():
    assert sum(len(page.read_text().split()) for page in GUIDES) < 7000


def test_troubleshooting_quotes_real_messages():
    sources = (path for package in ("cli", "actors", "protocol") for path in (ROOT / package).rglob("*.py"))
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant)).lower()
    quoted = re.findall(r"(?m)^\| `` (.*?) `` \|", (ROOT / "docs" / "troubleshooting.md").read_text())
    assert len(quoted) > 20
    assert [part for message in quoted for part in message.split("…") if part.strip().lower() not in texts] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in GUIDES if any(commands_in(page))], ids=name_of)
def test_a_guide_runs_as_printed(page, world, serve):
    """Files are written first, then `sh` blocks run, then `console` blocks. In those, `…` stands for anything."""
    replacements = manual.set_up(world, serve, page.stem)

    def here(text):
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    for _, path, text in BLOCK.findall(page.read_text()):
        if path:
            write_files(world.home if path.startswith("~/") else world.repo, {path.removeprefix("~/"): here(text)})
    for command, shown in sorted(commands_in(page), key=lambda each: each[1] is not None):
        if command.startswith(NOT_RUN):
            continue
        code, output = run(world, here(command))
        print(f"$ {command}\n{output}", end="")
        fails = re.search(r"(?m)^(FAIL|INCONCLUSIVE)\b", output if shown is None else "\n".join(shown))
        assert code == (1 if fails else 0), command
        rest = shape(output)
        for part in filter(None, map(shape, re.split("[…\n]", "\n".join(shown or ())))):
            assert part in rest, command
            rest = rest.partition(part)[2]


def run(world, command):
    if command.endswith("&"):  # A node of the cluster, which prints a line once it is ready.
        log = world.root / f"node-{uuid.uuid4().hex}.log"
        with log.open("w") as output:
            process = world.start(*shlex.split(command)[1:-1], stdout=output, stderr=output)
        return process.poll() or 0, wait_until(log.read_text)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["sh", "-c", command], cwd=world.repo, env=world.env, text=True, timeout=300, **pipes)
    return done.returncode, done.stdout
