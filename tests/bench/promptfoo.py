"""The same tests under the real promptfoo and under `harness eval run`. Both answer with the prompt itself.

A test agrees if it passes under both or fails under both. One that differs must be named by `harness eval check`.
"""

import json
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.bench.figure import Figure
from tests.bench.suites import environment
from tests.support.world import HARNESS, write_files

ECHO = "import json, sys; print(json.dumps({'type': 'result', 'text': sys.stdin.read()}))"
SCHEMA = {"type": "object", "required": ["a"], "properties": {"a": {"type": "number"}}}


def check(kind, value=None, **more):
    return {"type": kind, **({} if value is None else {"value": value}), **more}


YES, NO = check("contains", "red"), check("contains", "blue")
# Each is the answer, its assertions, and the test's other keys.
TESTS = [
    *((answer, [check(f"{denial}{kind}", value)], {}) for denial in ("", "not-") for answer, kind, value in [
        ("a red door", "contains", "red"),
        ("a red door", "contains", "Red"),
        ("a red door", "icontains", "RED"),
        ("ÉCLAIR", "icontains", "éclair"),
        ("room 42", "contains", 42),
        ("one\ntwo", "contains", "\n"),
        ("a secret", "icontains-any", "password, SECRET"),
        ("a red door", "contains-any", ["blue", "green"]),
        ("a red door", "contains-all", "red, door"),
        ("a red door", "contains-all", ["red", "gate"]),
        ("red, door", "icontains-all", '"RED, door", red'),
        ("door, red", "contains-any", '"red, door", gate'),
        ("yes", "equals", "yes"),
        ("Yes", "equals", "yes"),
        ("7", "equals", 7),
        ('{"b": [1, true], "a": 2}', "equals", {"a": 2, "b": [1, True]}),
        ("a red door", "starts-with", "a red"),
        ("a red door", "starts-with", "red"),
        ("call 555-0100", "regex", r"\d{3}-\d{4}$"),
        ("one\ntwo", "regex", "^two"),
        ("é", "regex", r"^\w$"),
        ("a red door", "regex", "red(?! gate)"),
        ("a red door", "regex", "(?i)RED"),
        ("[1, 2]", "is-json", None),
        ("```json\n{}\n```", "is-json", None),
        ('{"a": "x"}', "is-json", SCHEMA),
        ("a red door", "word-count", 3),
        ("a red door", "word-count", {"max": 2}),
        ("a red door", "contains", "file://word.txt"),
        ("<think>red</think>door", "contains", "red"),
    ]),
    ("ADA", [check("not-contains", "{{ n | upper }}")], {"vars": {"n": "ada"}}),
    ("ada", [check("equals", "{{ n | lower | trim }}")], {"vars": {"n": " ADA "}}),
    ("hello {{ n }}", [check("equals", "hello ada")], {"vars": {"n": "ada"}}),
    ("{{ user.name }}", [check("equals", "ada")], {"vars": {"user": {"name": "ada"}}}),
    ("{{ user | dump }}", [check("equals", '{"n":1}')], {"vars": {"user": {"n": 1}}}),
    ("{{ n }} {{ f }}", [check("equals", "1,2 true")], {"vars": {"n": [1, 2], "f": True}}),
    ("{% if f %}on{% else %}off{% endif %}", [check("equals", "off")], {"vars": {"f": False}}),
    ("keep {{ unknown }}", [check("contains", "unknown")], {}),
    ("red", [check("contains", "{{ n | reverse }}")], {"vars": {"n": "der"}}),
    ("file://word.txt", [check("equals", "red")], {}),
    ("file://data.yaml", [check("equals", '{"a":1}')], {}),
    ("file://pair/*.txt", [YES], {}),
    (["red", "blue"], [YES], {}),
    (["red", "blue"], [check("equals", "red,blue")], {"options": {"disableVarExpansion": True}}),
    ("red", [NO], {"threshold": 0}),
    ("red", [YES, NO], {"threshold": 0.6}),
    ("red", [YES, NO], {"threshold": 0.7}),
    ("red", [YES, NO | {"weight": 3}], {"threshold": 0.5}),
    ("red", [YES, NO | {"weight": 0}], {}),
    ("red", [check("assert-set", **{"assert": [YES, NO]})], {}),
    ("red", [check("assert-set", threshold=0.5, **{"assert": [YES, NO]})], {}),
    ("red", [{"$ref": "#/assertionTemplates/blue"}], {}),
    ("red", [check("equals", "a red!")], {"options": {"prefix": "a ", "suffix": "!"}}),
    ("red forbidden", [YES], {}),
    ("red forbidden", [YES], {"options": {"disableDefaultAsserts": True}}),
    ("red", [check("equals", "RED")], {"options": {"transform": "output.toUpperCase()"}}),
    ("red", [check("equals", "RED", transform="output.toUpperCase()")], {}),
    ("red", [check("javascript", "output.length > 9")], {}),
]  # fmt: skip
FILES = {
    "word.txt": "red\n",
    "data.yaml": "a: 1\n",
    "pair/a.txt": "red",
    "pair/b.txt": "red door",
    "default.yaml": json.dumps({"assert": [check("not-contains", "forbidden")]}),
    "more.csv": "__description,out,__expected1,__expected2\nc1,red,red,\nc2,red,contains: blue,\n"
    'c3,a red,"contains-all: a,red",not-icontains: RED\nc4,note: red,note: red,starts-with: note\n',
}


def write_suite(folder):
    tests = [
        {"description": f"t{number}", "assert": checks, **more, "vars": {"out": answer, **more.get("vars", {})}}
        for number, (answer, checks, more) in enumerate(TESTS)
    ]
    config = {"prompts": ["{{out}}"], "providers": ["echo"], "defaultTest": "file://default.yaml"}
    config |= {"assertionTemplates": {"blue": NO}, "tests": [*tests, "file://more.csv"]}
    write_files(folder / "mirror/evals", FILES | {"promptfooconfig.yaml": json.dumps(config)})
    target = f'[eval_target.echo]\nadapter = "jsonl"\ncommand = {json.dumps([sys.executable, "-c", ECHO])}\n'
    write_files(folder, {"mirror/SKILL.md": "---\ndescription: Repeats.\n---\nRepeat.", "harness.toml": target})


def run(options):
    peers = options.peers and options.peers.absolute()
    if not peers:
        yield Figure("promptfoo's tests that differ unnamed", "not measured", beside="no --peers")
        return
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run the peers through ./ops/offline"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_suite(folder)
        env = environment(folder, "http://127.0.0.1:9", peers) | {"HARNESS_CONFIG": str(folder / "harness.toml")}

        def output(*argv):
            done = subprocess.run(list(map(str, argv)), cwd=folder, env=env, capture_output=True, text=True)
            assert done.stdout.strip(), done.stderr
            return done.stdout

        said = output(peers / "promptfoo", "eval", "-c", "mirror/evals/promptfooconfig.yaml", "-o", "results.json")
        assert (folder / "results.json").exists(), said
        rows = json.loads((folder / "results.json").read_text())["results"]["results"]
        read = json.loads(output(HARNESS, "eval", "check", "mirror", "--no-sandbox", "--json"))
        output(HARNESS, "eval", "run", "mirror", "--no-sandbox", "--fixed", "--trials", 1, "--json")
        trials = json.loads(output(HARNESS, "eval", "show", "last", "--json"))["trials"]
    theirs, ours = defaultdict(list), defaultdict(list)
    for row in sorted(rows, key=lambda row: row["testIdx"]):
        theirs[row["testCase"]["description"]].append(row["success"])
    for trial in sorted((trial for trial in trials if trial["arm"] == "with"), key=lambda trial: trial["case"]):
        ours[trial["case"].partition("-")[0]].append(trial["passed"])
    named = {case["case"] for case in read["cases"] if any("(a check)" in what for what in case["not_applied"])}
    named |= {case["case"] for case in read["not_run"]}
    unnamed = [test for test in theirs if theirs[test] != ours[test] and test not in named]
    yield Figure(
        "promptfoo's tests",
        str(len(theirs)),
        ">= 40",
        len(theirs) >= 40,
        f"{sum(map(all, theirs.values()))} pass there",
    )
    yield Figure("of them, named as not applied", str(len(named)))
    yield Figure("of them, different and not named", str(len(unnamed)), "0", not unnamed, ", ".join(unnamed))
