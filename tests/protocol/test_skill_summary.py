import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.skills import parse_skill
from protocol.skills.summary import SUMMARY_SECTIONS, summary


def skill(body):
    return parse_skill(f"---\nname: guide\ndescription: Fine\n---\n{body}", "team", "guide")


@pytest.mark.parametrize("start", ["", "## When to use\nAlways.\n## Recipe\n", "## Steps\n1. Begin.\n## Details\n"])
def test_a_skill_without_the_standard_headings_is_given_whole(start):
    assert "The last word." in summary(skill(f"{start}{'Filler. ' * 500}\nThe last word.\n"), 1000)


def test_headings_are_read_as_people_write_them():
    body = (
        "# Title\n## When to Use This Skill\nAlways.\n## Steps:\n```sh\n# Evidence\nmake\n```\n### Then\nTest.\n"
        "## INVARIANTS ##\nGreen.\n## Don't\nSleep.\n## Evidence\nPull 7.\n"
    )
    short = summary(skill(body), 1000)
    assert all(text in short for text in ("Always.", "# Evidence\nmake", "Test.", "Green.", "Sleep."))
    assert "Pull 7." not in short


@given(st.lists(st.integers(1, 300), min_size=4, max_size=4), st.integers(300, 2000))
def test_a_summary_fits_and_starts_every_section(lengths, limit):
    texts = {title: f"Of {title}.\n" * lines for title, lines in zip(SUMMARY_SECTIONS, lengths, strict=True)}
    short = summary(skill("".join(f"## {title}\n{text}" for title, text in texts.items())), limit)
    assert len(short) <= limit
    assert all(f"## {title}\nOf {title}." in short for title in texts)
    assert ("[…]" in short) == any(text.strip() not in short for text in texts.values())
    assert short.endswith('render="full" gives the whole skill.')
