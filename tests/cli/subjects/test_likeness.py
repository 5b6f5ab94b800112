from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cli.subjects.likeness import Likeness
from protocol.skills import parse_skill


@given(st.integers(1, 40), st.lists(st.sets(st.integers(0, 39), max_size=6), min_size=1, max_size=8))
def test_it_finds_the_near_copies_that_comparing_all_would(size, gaps):
    bodies = {Path(str(n)): {f"line {k}" for k in range(size) if k not in gap} for n, gap in enumerate(gaps)}
    skills = {folder: parse_skill("\n".join(sorted(lines)), "repo", folder.name) for folder, lines in bodies.items()}
    likeness = Likeness(skills)
    for folder, mine in bodies.items():
        expected = [other for other, lines in bodies.items() if mine and len(mine & lines) >= 0.9 * len(mine)]
        assert likeness.near_copies(skills[folder]) == expected
