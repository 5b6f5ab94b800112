import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from protocol.errors import InputError
from protocol.files.trees import File, digest, read_tree, tree_sha, write_tree

# Around "/" in byte order, where git's sorting of folders shows.
NAMES = st.text("a.-0 é\n\U0001f600\uff5e", min_size=1, max_size=2).filter(lambda name: name not in (".", ".."))
FILES = st.one_of(
    st.builds(File, st.binary(max_size=20), st.sampled_from(["file", "executable"])),
    st.builds(File, st.sampled_from([b"a", b"../a", b".", b"/no/such/file"]), st.just("link")),
    st.just(File(b"", "folder")),
)
TREES = st.dictionaries(st.lists(NAMES, min_size=1, max_size=3).map("/".join), FILES, max_size=10).map(
    lambda tree: {name: file for name, file in tree.items() if not any(other.startswith(f"{name}/") for other in tree)}
)


@settings(max_examples=60)
@given(TREES)
@example({"a/b": File(b""), "a.b": File(b"x\r\n"), "a0": File(b""), "a-": File(b"", "folder")})
def test_a_tree_comes_back_from_disk_with_the_id_that_git_gives_it(tree):
    with tempfile.TemporaryDirectory() as folder:
        root, env = Path(folder), {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        write_tree(tree, root)
        script = "git init -q --template= && git add -A && git write-tree"
        by_git = subprocess.run(["sh", "-c", script], cwd=root, env=env, check=True, capture_output=True, text=True)
        assert read_tree(root) == tree
    assert tree_sha(tree) == by_git.stdout.strip()


def test_a_link_out_is_read_through_only_if_allowed_and_a_loop_ends(tmp_path):
    write_tree({"secret": File(b"s"), "again": File(b".", "link")}, tmp_path / "outside")
    write_tree({"out": File(b"../outside", "link"), "self": File(b"self", "link")}, tmp_path / "root")
    os.mkfifo(tmp_path / "root" / "pipe")
    assert {file.kind for file in read_tree(tmp_path / "root").values()} == {"link"}
    followed = read_tree(tmp_path / "root", follow=lambda target: True)
    assert (sorted(followed), followed["out/secret"]) == (["out/again", "out/secret", "self"], File(b"s"))


def test_a_name_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9")).touch()
    with pytest.raises(InputError, match=r"caf.*not UTF-8"):
        read_tree(tmp_path)


@pytest.mark.parametrize("file", [File(b""), File(b"a", "link"), File(b"", "folder")])
def test_every_kind_of_entry_counts_towards_the_limit(tmp_path, monkeypatch, file):
    monkeypatch.setattr("protocol.files.trees.MAX_TREE_FILES", 3)
    write_tree(dict.fromkeys("bcd", file), tmp_path)
    assert len(read_tree(tmp_path)) == 3
    write_tree({"e": file}, tmp_path)
    with pytest.raises(InputError, match="over the limit"):
        read_tree(tmp_path)


@given(TREES, TREES)
def test_a_digest_tells_trees_apart_whatever_their_order(first, second):
    assert digest(first) == digest(dict(reversed(first.items())))
    assert (digest(first) == digest(second)) == (first == second)
