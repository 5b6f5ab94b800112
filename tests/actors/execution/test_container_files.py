import ast
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.sandbox.container import guest
from actors.sandbox.container.link import ContainerError
from actors.sandbox.container.mirror import packed, unpacked
from protocol.files.trees import File

NAMES = st.text(st.characters(exclude_characters="/.\0"), min_size=1)


@given(st.dictionaries(NAMES, st.builds(File, st.binary(), st.sampled_from(["file", "executable", "link"]))))
def test_any_files_come_through_the_stream_whole(files):
    assert {name: File(data, kind) for name, kind, data in unpacked(packed(files))} == files


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "", "a//b", "a\0", 3])
def test_no_name_from_a_container_leads_out_of_its_folder(name):
    with pytest.raises(ContainerError):
        list(unpacked(json.dumps([name, "file", 0]).encode() + b"\n"))


def test_the_guest_is_in_the_syntax_of_python_3_8_and_imports_nothing_of_ours():
    tree = ast.parse(Path(guest.__file__).read_text(), feature_version=(3, 8))

    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert modules == {"__future__", "collections.abc", "contextlib", "typing"}
