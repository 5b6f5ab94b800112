import functools
import re

from hypothesis import given
from hypothesis import strategies as st

from actors.execution.diff import kept_diff
from protocol.files.trees import File
from protocol.records import Changes
from protocol.secrets.redaction import Redactor

LINES = st.lists(st.sampled_from("abcd"), max_size=30).map(tuple)


@functools.cache
def longest_common(old, new):
    if not old or not new:
        return 0
    if old[0] == new[0]:
        return 1 + longest_common(old[1:], new[1:])
    return max(longest_common(old[1:], new), longest_common(old, new[1:]))


@given(LINES, LINES)
def test_a_diff_gives_the_new_file_in_the_fewest_edits(old, new):
    before, after = ({"f": File("".join(f"{line}\n" for line in lines).encode())} for lines in (old, new))
    diff, _ = kept_diff(before, Changes(written=after), Redactor())
    patched, done, edits = [], 0, 0
    for line in diff.split("\n")[2:]:
        if hunk := re.match(r"@@ -(\d+)", line):
            start = max(0, int(hunk[1]) - 1)
            patched, done = [*patched, *old[done:start]], start
            continue
        assert line[0] == "+" or line[1:] == old[done]
        patched += [line[1:]] * (line[0] != "-")
        done, edits = done + (line[0] != "+"), edits + (line[0] != " ")
    assert (*patched, *old[done:]) == new
    assert edits == len(old) + len(new) - 2 * longest_common(old, new)
