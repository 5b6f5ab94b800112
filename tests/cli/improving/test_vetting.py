import pytest

from cli.improving.editor import copied, fault_of, with_own_examples
from cli.improving.twins import case_folder, twin_of
from cli.subjects.skill_folder import find_skill_folders
from protocol.errors import InputError
from protocol.files.trees import File
from protocol.secrets.redaction import Redactor


@pytest.fixture
def skill(world):
    command = {"type": "command", "run": ["true"]}
    world.case({"type": "final_regex", "pattern": "lock"}, command, prompt="Leave the old shed by door_17")
    return find_skill_folders([world.repo])[0].candidate()


def changed(files, name, old, new):
    return files | {name: File(files[name].data.replace(old, new))}


@pytest.mark.parametrize(
    ("old", "new", "more", "why"),
    [
        (b"name: guide", b"name: other", {}, "the skill's name"),
        (b"How to", b"x" * 1100, {}, "does not lint"),
        (b"---\nname", b"name", {}, "does not lint"),
        (b"steps", b"\xff", {}, "not UTF-8"),
        (b"name:", b"allowed-tools: Bash\nname:", {}, "front matter"),
        (b"steps", b"[steps](../../secrets.md)", {}, "outside the skill's folder"),
        (b"", b"", {"users": File(b"/etc/passwd", "link")}, "a link"),
        (b"", b"", {"evals/new/case.toml": File(b"")}, "wrote a case"),
    ],
)
def test_an_edit_is_dropped_untried(skill, old, new, more, why):
    assert why in fault_of("score", skill, changed(skill.files, "SKILL.md", old, new) | more)


def test_only_the_goal_score_may_edit_the_body(skill):
    edited = changed(skill.files, "SKILL.md", b"steps", b"rules")
    assert (fault_of("score", skill, edited), "more than" in fault_of("trigger", skill, edited)) == (None, True)


def test_text_from_a_case_is_pointed_out(skill):
    edited = changed(skill.files, "SKILL.md", b"steps", b"way to leave the old shed by night, not door_17,")
    assert copied(skill.files, edited, skill.cases) == ['"leave the old shed by"', '"door_17"']


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (b"gate_42", b"door_17", "same prompt and files"),
        (b"prompt =", b'network = "host"\nprompt =', "changed `network`"),
        (b"prompt =", b'scaffold = "../.."\nprompt =', "`scaffold`"),
        (b'"true"', b'"/bin/true"', "more access"),
        (b'type = "command"', b'type = "command"\nweight = 0.1', "its graders"),
        (b"prompt =", b"prompt", "case.toml"),
    ],
)
def test_a_bad_twin_is_refused(skill, old, new, why):
    (case,) = skill.cases
    good = changed(case_folder(case), "case.toml", b"door_17", b"gate_42")
    assert twin_of(case, good, "twin").graders == case.graders
    with pytest.raises(InputError, match=why):
        twin_of(case, changed(good, "case.toml", old, new), "twin")


def test_an_example_that_looks_like_a_secret_is_put_back_and_a_new_one_is_not():
    before = b"Use TOKEN=" + b"a1B2" * 4 + b"\nOr TOKEN=" + b"c3D4" * 4 + b"\nUse TOKEN=" + b"e5F6" * 4 + b"\n"

    def restored(edited):
        return with_own_examples(File(Redactor().data(edited)), File(before))

    assert restored(b"First.\n" + before) == File(b"First.\n" + before)
    assert restored(before + b"Use TOKEN=" + b"g7H8" * 4 + b"\n") is None
    assert restored(before.replace(b"c3D4", b"g7H8")) == File(before)
