"""Whatever a config or a case holds, it loads, or is refused in words that name the file."""

import datetime
import math
import os
import random

import msgspec
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect

from cli.formats.case_toml import load_case
from cli.formats.scope import Scope
from protocol.config import Config, load_config
from protocol.errors import InputError
from protocol.files.decoding import MAX_TEXT_BYTES, Amount, Argv, Table, decode, read_text, read_toml
from tests.support.mutations import mutations

TEXTS = ["", "x", "\0", "(", "~nobody/x", "../..", "${KEY}", "http://[", "http://h:1/v1", "h:99999", "é *"]
JUNK = [
    *TEXTS,
    True,
    -1,
    0,
    2**70,
    0.5,
    math.nan,
    math.inf,
    datetime.date(2020, 1, 1),
    [],
    [""],
    [1],
    [[]],
    {},
    {"x": 1},
]
CONFIG = {
    "model_api": {"base_url": "http://h/v1", "env_file": "m.env", "api_key": "${KEY}", "embedding_model": "e"},
    "eval_target": {"mine": {"adapter": "jsonl", "command": ["agent"], "env_file": "a.env", "secrets_env": ["A_KEY"]}},
    "budget": {"prices": {"m": {"input_per_mtok": 1, "output_per_mtok": 1}}},
    "harness": {"nightly": {"harness": "claude-code", "prompt": "Tidy up."}},
}
CASE = {
    "prompt": "Fix it.",
    "trials": 3,
    "timeout_seconds": 60,
    "threshold": 0.5,
    "scaffold": "start",
    "fixtures": ["start"],
    "setup": ["true"],
    "delivery": "project",
}
GRADERS = [
    {"type": "final_regex", "pattern": "a", "weight": 2},
    {"type": "file_regex", "path": "a", "pattern": "a"},
    {"type": "file_exists", "path": "a", "absent": True},
    {"type": "command", "run": ["true"], "exit": 0},
    {"type": "tool_used", "action": "verify", "min": 1, "max": 2},
    {"type": "max_turns", "n": 3},
    {"type": "judge", "rubric": "It is right."},
    {"type": "json_schema", "schema": {"type": "object", "required": ["a"]}},
]


class Inner(Table, frozen=True, kw_only=True):
    seconds: Amount
    command: Argv | None = None


class Outer(Table, frozen=True, kw_only=True):
    named: dict[str, Inner] = {}
    listed: list[Inner] = []


def faults(load, file, documents):
    """What went wrong other than by a refusal that names the file."""
    found = {}
    for document in documents:
        if isinstance(document, dict):
            file.write_text(tomlkit.dumps(document))
            try:
                load(file)
            except Exception as error:
                if not (isinstance(error, InputError) and file.name in str(error)):
                    found.setdefault(repr(error)[:80], str(document)[:600])
    return found


def with_each_key_set(kind, table):
    """Follows the declared types, so that a new key is tried as soon as it exists."""
    for member in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        if isinstance(member, inspect.StructType):
            for field in member.fields:
                inner = with_each_key_set(field.type, table.get(field.encode_name, {}))
                yield from (table | {field.encode_name: value} for value in (*JUNK, *inner))
        elif isinstance(member, inspect.DictType):
            name = next(iter(table), "one")
            yield from ({name: value} for value in with_each_key_set(member.value_type, table.get(name, {})))


@pytest.mark.slow
def test_any_value_at_any_key_of_the_config(tmp_path):
    def load(file):
        config = load_config(file)
        msgspec.msgpack.encode(config)  # It goes to the daemon.

    file = tmp_path / "harness.toml"
    file.write_text(tomlkit.dumps(CONFIG))
    load(file)
    assert faults(load, file, with_each_key_set(inspect.type_info(Config), CONFIG)) == {}


def test_any_value_at_any_key_of_a_case(tmp_path):
    def load(file):
        msgspec.msgpack.encode(load_case(file, Scope(tmp_path)), enc_hook=str)

    (tmp_path / "one" / "start").mkdir(parents=True)
    file = tmp_path / "one" / "case.toml"
    file.write_text(tomlkit.dumps(CASE | {"grader": GRADERS}))
    load(file)
    documents = [*mutations(CASE | {"grader": GRADERS[:1]}, JUNK)]
    documents += [CASE | {"grader": [changed]} for grader in GRADERS for changed in mutations(grader, JUNK)]
    assert faults(load, file, documents) == {}


def test_a_damaged_file_is_refused_by_name(tmp_path):
    draw, sound, file = random.Random(1), tomlkit.dumps(CONFIG).encode(), tmp_path / "harness.toml"
    pieces = [
        b"",
        b"\xff",
        b"\0",
        b'"',
        b"[",
        b"]",
        b"=",
        b"\n",
        b"\\",
        b"[" * 5000,
        b"9" * 5000,
        b"\na = " + b"9" * 5000 + b"\n",
    ]
    refused = 0
    for _ in range(400):
        at = draw.randrange(len(sound))
        file.write_bytes(sound[:at] + draw.choice(pieces) + sound[at + draw.randrange(4) :])
        try:
            load_config(file)
        except InputError as error:
            refused += 1
            assert "harness.toml" in str(error)
    assert 200 < refused < 400


@given(st.sampled_from(["seconds", "command"]), st.integers(0, 6), st.sampled_from("_xS"))
def test_a_slip_in_a_key_is_named_with_its_place_and_the_key_that_was_meant(key, at, slip):
    typed = key[:at] + slip + key[at + 1 :]
    for data, place in (
        ({"named": {"a": {typed: 1}}}, "named.a"),
        ({"listed": [{"seconds": 1}, {typed: 1}]}, "listed[2]"),
    ):
        with pytest.raises(InputError) as refusal:
            decode(Outer, data, "f.toml")
        assert str(refusal.value) == f"f.toml: unknown key `{place}.{typed}`; did you mean `{key}`?"


@pytest.mark.parametrize("seconds", [True, "5", 0, math.nan, math.inf])
def test_nothing_is_taken_for_a_number_that_is_not_one(seconds):
    with pytest.raises(InputError, match=r"f.toml: `named.a.seconds`"):
        decode(Outer, {"named": {"a": {"seconds": seconds}}}, "f.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = 'prompt = """\none\ntwo é\n"""\n'
    (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_toml(tmp_path / "a") == {"prompt": "one\ntwo é\n"}
    (tmp_path / "a").write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_toml(tmp_path / "a")


def test_what_is_too_large_or_has_no_end_is_refused(tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", MAX_TEXT_BYTES + 1)
    (tmp_path / "endless").symlink_to("/dev/zero")
    for name in ("large", "endless"):
        with pytest.raises(InputError, match="larger than the limit"):
            read_text(tmp_path / name)
