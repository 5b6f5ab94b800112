import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import InputError
from protocol.secrets import read_env_file, referenced_name, select

NAMES = st.text("ABCxyz_", min_size=1, max_size=8)
VALUES = st.text("abcXYZ019-_+/=.:${}é#", min_size=1, max_size=30).filter(lambda value: value[0] != "#")
STYLES = st.sampled_from(["{}={}", "export {}={}", "{} = {}  ", "{}='{}'", '{}="{}" # why', "\n# note\n  {}={}"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("env") / "keys.env"
    path.touch(mode=0o600)

    def save(data):
        path.write_bytes(data)
        return path

    return save


@given(st.dictionaries(NAMES, VALUES), STYLES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", "\ufeff"]))
def test_a_file_gives_the_same_values_however_it_was_saved(saved, values, style, line_end, mark):
    text = mark + "\n".join(style.format(*pair) for pair in values.items()).replace("\n", line_end)
    assert read_env_file(saved(text.encode())) == values


@given(st.lists(st.sampled_from([*"A=\"'\\#\n \0é", "export ", "\udcff", "hunter2"])).map("".join))
def test_noise_is_read_or_refused_and_never_quoted(saved, text):
    try:
        values = read_env_file(saved(text.encode(errors="surrogateescape")))
    except InputError as error:
        assert "keys.env" in str(error) and "hunter2" not in str(error)
    else:
        assert not any("=" in name or "\0" in name + value for name, value in values.items())  # Fit for exec.


def test_a_bad_line_is_named_by_its_number(saved):
    with pytest.raises(InputError, match="line 4 is not NAME=VALUE"):
        read_env_file(saved(b"A=1\n\n\nhunter2\n"))


def test_only_a_private_regular_file_is_read(tmp_path):
    (tmp_path / "open").write_text("A=1")
    (tmp_path / "open").chmod(0o640)
    os.mkfifo(tmp_path / "pipe", 0o600)
    for name, message in {"open": "chmod 600", "pipe": "regular file", "absent": "No such file"}.items():
        with pytest.raises(InputError, match=message):
            read_env_file(tmp_path / name)


def test_a_missing_or_empty_name_is_refused_and_so_is_a_literal_key(saved):
    path = saved(b"A=1\nB=\n")
    assert select(path, ["A"]) == {"A": "1"}
    for name, message in {"B": "B is empty", "C": "C is not defined"}.items():
        with pytest.raises(InputError, match=message):
            select(path, ["A", name])
    with pytest.raises(ValueError, match="a literal is refused") as refusal:
        referenced_name("hunter2")
    assert "hunter2" not in str(refusal.value)
