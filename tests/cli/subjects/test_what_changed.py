"""The merge gate measures what could have changed for an agent, and nothing else."""

import pytest

from cli.subjects.finding import find_subjects
from cli.subjects.sameness import why_the_same
from cli.subjects.skill_folder import find_skill_folders
from cli.verdicts.plan import Options
from protocol.config import Config
from protocol.files.trees import File
from protocol.skills import Skill
from tests.support.world import write_files

HEAD = "---\nname: a\ndescription: Fix it\n---\n"


def is_same(before, after, name):
    files = ({"SKILL.md": File(b""), name: File(text.encode())} for text in (before, after))
    blank = dict.fromkeys(("repo", "slug", "name", "description", "text", "body"), "")
    return bool(why_the_same(*(Skill(**blank, files=each) for each in files)))


@pytest.mark.parametrize("name", ["SKILL.md", "references/more.md"])
@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("One\ntwo", "One two\n\n", True),
        ("a\r\n```\r\nb\r\n```\r\n", "a\n\n```\nb\n```\n", True),
        ("* *a* __b__ 2 * 3", "- _a_ **b** 2 \\* 3", True),
        ("a|b\n-|-\n1|2", "| a   | b   |\n| --- | --- |\n| 1   | 2   |", True),
        (HEAD + "a", HEAD.replace("Fix it", '"Fix it"') + "\na", True),
        (HEAD + "a", HEAD.replace("Fix it", "Fix it!") + "a", False),
        (HEAD + "a", HEAD.replace("Fix it", "Fix it # never") + "a", False),
        ("x > 1", "x < 1", False),
        ("```py\nif a:\n  b\n```", "```py\nif a:\nb\n```", False),
        ("`a  b`", "`a b`", False),
        ("- a\n- b", "- a\n  - b", False),
        ("a", "~~a~~", False),
        ("a|b\n-|-\n1|2", "a|b\n-|-\n1|2|never", False),
        ("a\n\n[note]: /b/c", "a\n\n[note]: /bc", False),
    ],
)
def test_markdown_is_the_same_only_if_it_parses_and_reads_the_same(before, after, same, name):
    assert is_same(before, after, name) == same


def test_other_files_must_be_the_same_to_the_byte():
    assert not is_same("a\nb", "a b", "run.sh")


def measured(world):
    found = find_subjects(Config(), Options(paths=(str(world.repo),), changed_since="main"))
    return [subject.head.name for subject in found.subjects]


@pytest.mark.parametrize(
    ("own", "between", "reached"),
    [
        ({"a.md": "[r](../other/references/r.md)"}, {}, "skills/other/references/r.md"),
        ({"a.md": "[s](../../shared/s.md)"}, {"shared/s.md": "See [t](deep/t.md)."}, "shared/deep/t.md"),
        ({"scripts/a.sh": 'cat "$(dirname "$0")/../../../shared/rules"'}, {}, "shared/rules"),
        ({"scripts/a.py": 'Path(__file__).parents[3] / "shared" / "rules.csv"'}, {}, "shared/rules.csv"),
        ({"scripts/a.sh": "python ../../shared/a.py"}, {"shared/a.py": "import rules"}, "shared/rules.py"),
        ({"a.js": "require('../../shared/a')"}, {"shared/a.js": "require('./b')"}, "shared/b.js"),
    ],
)
def test_a_file_that_a_skill_leads_to_measures_it_and_reaches_its_trials(world, own, between, reached):
    world.skill("other")
    guide = world.skill(files=own)
    world.case()
    write_files(world.repo, {**between, reached: "Always wash."})
    world.commit()
    assert measured(world) == []
    write_files(world.repo, {reached: "Never wash."})
    assert measured(world) == ["guide"]
    assert find_skill_folders([guide])[0].skill.installed_in("skills")[reached].data == b"Never wash."


def test_reformatting_another_skill_adds_no_arm_to_an_edited_one(world):
    world.case()
    world.skill("other", body="One\ntwo")
    world.commit()
    world.skill("other", body="One two")
    world.skill(body="New steps.")
    (subject,) = find_subjects(Config(), Options(paths=(str(world.repo),), changed_since="main")).subjects
    assert [arm.name for arm in subject.arms] == ["with", "base"]


def test_links_lead_to_nothing_private_and_stop_at_another_skill_and_the_readme(world):
    kept_out = ["README.md", "shared/.env.local", "skills/other/SKILL.md", "skills/other/evals/answer.md"]
    links = " ".join(f"../../{name}" for name in (*kept_out, "shared/", "skills/other/"))
    guide = world.skill(body=links)
    write_files(world.repo, dict.fromkeys(kept_out, "See docs/far.md") | {"docs/far.md": "", "shared/s.md": ""})
    world.commit()
    write_files(world.repo, {"shared/untracked.md": ""})
    assert list(find_skill_folders([guide])[0].skill.linked) == ["../../shared/s.md"]


def test_a_skills_file_does_not_reach_its_without_arm_through_a_skill_that_links_to_it(world):
    guide = world.skill(files={"rules.md": "Wash."})
    world.skill("other", body="Follow ../guide/rules.md")
    (other,) = find_skill_folders([guide])[0].candidate().others
    assert other.skill.linked == {}
