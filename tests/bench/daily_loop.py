"""The wall time of an author's commands, with an agent that answers at once, so that all of it is Harness's own.

Small is one skill of two cases. Large is one of 40 cases and 200 files, with 10,000 stored trials of 250 versions,
among 400 other skills that each have a stored verdict.
"""

import time
import urllib.request

from tests.bench.figure import Figure
from tests.bench.many_skills import SKILLS, add_skills
from tests.support.judging import judging
from tests.support.model_server import ModelServer
from tests.support.stored_runs import made_up, planned, store
from tests.support.world import empty_world

BODY = "## Greeting\nWave.\n\n## Leaving\nGo home.\n\n## History\nIt was always so."
# It answers with its skill. As the editor it adds what the first case lacks, and as a writer it renames the door.
AGENT = r"""
prompt=$(cat)
case "$HARNESS_ROLE:$prompt" in
  editor:*) echo Lock. >> SKILL.md ;;
  writer:*) sed -i s/door_0/gate_7/ case.toml ;;
  *"test cases"*) for n in 1 2 3 4; do
    mkdir -p cases/$n
    printf 'prompt = "Go %s."\n[[grader]]\ntype = "regex"\npattern = "Wave"\n' $n > cases/$n/case.toml
  done ;;
esac
finish "So. $(grep -hs '^[A-Z][a-z]*\.$' "$HOME/.agents/skills/guide/SKILL.md" | xargs)"
"""


def fill(world, is_large):
    cases, files = (40, 200) if is_large else (2, 0)
    folder = world.skill(body=BODY, files={f"references/{n}.md": f"Note {n}.\n" * 200 for n in range(files)})
    for number in range(cases):
        grader = {"type": "final_regex", "pattern": "Wave" if number else "Lock"}
        world.case(grader, name=f"case-{number}", prompt=f"Leave by door_{number}.")
    if is_large:
        add_skills(world)
        chances = {"with": 0.8, "without": 0.3}
        for _ in range(250):
            store(world.state, *made_up([planned(cases="abcd")], {"guide": chances}))
        others = [f"skill-{number}" for number in range(SKILLS)]
        store(world.state, *made_up(list(map(planned, others)), dict.fromkeys(others, chances)))
    world.commit()
    return folder


def seconds(is_large, judge):
    with empty_world() as world:
        folder = fill(world, is_large)
        world.shell_agent(AGENT)
        world.judge(judge)
        world.configure(server={"metrics_listen": "127.0.0.1:10229"})
        world.start_daemon()
        fixed = ("--fixed", "--trials", 1)

        def timed(*words, code=0):
            started = time.perf_counter()
            world.run(*words, code=code, timeout=900)
            return time.perf_counter() - started

        yield "eval try, the first look", timed("eval", "try", folder)
        world.skill(body=f"{BODY} And so it stays.")
        yield "eval try, after an edit", timed("eval", "try", folder)
        yield "eval report, of that try", timed("eval", "report", "last", "--html", "../try.html")
        yield "eval history", timed("eval", "history", folder, "--html", "../history.html")
        yield "eval check", timed("eval", "check", folder)
        yield "eval run --changed-since", timed("eval", "run", folder, "--changed-since", "main", "--max-trials", 5)
        yield "eval compare --section", timed("eval", "compare", folder, "--section", "History", *fixed)
        url = f"file://{world.repo}#skills/guide"
        yield "eval run URL", timed("eval", "run", url, "--grant", "unrelayed", "--case", "case-1", *fixed, code=1)
        yield "eval improve", timed("eval", "improve", folder)
        yield "skills audit", timed("skills", "audit", "--html", "../audit.html")
        yield "init --draft", timed("init", folder, "--draft")
        started = time.perf_counter()
        urllib.request.urlopen("http://127.0.0.1:10229/metrics").read()
        yield "/metrics", time.perf_counter() - started


def run(options):
    judge = ModelServer(judging(lambda check, work: True))
    try:
        small, large = (dict(seconds(is_large, judge)) for is_large in (False, True))
    finally:
        judge.close()
    for what in small:
        yield Figure(f"{what}: small; large", f"{small[what]:.2f} s; {large[what]:.2f} s")
