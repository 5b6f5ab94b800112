import textwrap

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from protocol.skills import load_skill, parse_skill
from tests.support.world import write_files

WORDS = (
    st.text("abc é:#'\"-[]{}&*!|>%@`,", min_size=1, max_size=25).map(lambda text: " ".join(text.split())).filter(bool)
)
PIECES = [
    *(
        "---\n",
        "\n",
        "  ",
        "- ",
        ": ",
        "name: ",
        "description: ",
        "metadata:\n  ",
        "tags: ",
        "related: ",
        "provenance:",
    ),
    *("|", ">", "[", "]", "{", "}", '"', "'", "#", "&a ", "*a", "<<: ", "? ", "!!python/object ", "%YAML ", "x", "1"),
    *("\0", "\t", "\x85", '"\\ud800"', '"\\UFFFFFFFF"', "9" * 5000),
]


@given(WORDS, st.lists(WORDS, max_size=3), st.sampled_from([None, '"', "'", "|", ">"]), st.booleans())
def test_valid_yaml_gives_what_was_written(description, symptoms, style, nested):
    more = {"metadata": {"symptoms": symptoms}} if nested else {"symptoms": symptoms}
    front = yaml.safe_dump({"description": description, **more}, default_style=style, allow_unicode=True)
    skill = parse_skill(f"---\n{front}---\nBody\n---\nMore\n", "repo", "slug")
    assert (skill.description, list(skill.symptoms), skill.body) == (description, symptoms, "Body\n---\nMore\n")


@given(WORDS)
def test_one_bad_entry_costs_no_other(rest):
    skill = parse_skill(f"---\nname: kept\ndescription: Core rule: {rest}\ntags: [a, b]\n---\nBody", "repo", "slug")
    assert (skill.name, skill.description, skill.tags) == ("kept", f"Core rule: {rest}", ("a", "b"))


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_front_matter_gives_a_skill_that_can_be_sent(front):
    skill = parse_skill(f"---\n{front}\n---\nThe body.\n", "repo", "slug")
    assert skill.name and skill.description and skill.body.endswith("The body.\n")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(skill), type=type(skill)) == skill


@pytest.mark.parametrize("value", ['"\\UFFFFFFFF"', '"\\U00110000"', '"\\ud800"', "&a [*a]", "- " * 2000 + "x"])
def test_values_that_upset_a_yaml_parser_cost_no_other_entry(value):
    skill = parse_skill(f"---\nname: kept\ndescription: {value}\n---\nBody", "repo", "slug")
    assert skill.name == "kept" and skill.description.encode()


@pytest.mark.parametrize("value", ["no", "1.10", "007", "null", "2024-01-02"])
def test_a_value_is_the_text_that_was_typed(value):
    assert parse_skill(f"---\nname: {value}\n---\n", "repo", "slug").name == value


def test_a_file_saved_on_windows_is_the_same_skill(tmp_path):
    text = "\n---\nname: guide\ndescription: >\n  Two\n  lines\n--- \nBody\n"
    (tmp_path / "Skill.MD").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    skill = load_skill(tmp_path, "repo", tmp_path)
    assert (skill.name, skill.description, skill.body) == ("guide", "Two lines", "Body\n")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        ("symptoms:\n  - fatal error: concurrent map writes", ["fatal error: concurrent map writes"]),
        ("symptoms:\n- panic: runtime error: nil\n- 'E1: x'", ["panic: runtime error: nil", "E1: x"]),
        ("symptoms:\n  - [Errno 2] No such file", ["[Errno 2] No such file"]),
        ('symptoms: [a: b: c, "d, e"]', ["a: b: c", "d, e"]),
        ("symptoms: error: one, two", ["error: one, two"]),
        ("applies_to:\n  - **/*.go\n  - *.mod", ["**/*.go", "*.mod"]),
        ('applies_to: [**/*.{ts,tsx}, "*.js"]', ["**/*.{ts,tsx}", "*.js"]),
        ("applies_to: *.go, *.mod", ["*.go", "*.mod"]),
    ],
)
def test_errors_and_globs_need_no_quotes(entry, wanted, nested):
    front = f"{entry}\ntags: [kept]"
    front = f"metadata:\n{textwrap.indent(front, '  ')}" if nested else front
    skill = parse_skill(f"---\n{front}\n---\nBody", "repo", "slug")
    assert (list(skill.symptoms or skill.applies_to), skill.tags) == (wanted, ("kept",))


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("---\ndescription:\n  Use when: the build is red\n---\n# Title", "Use when: the build is red"),
        ('---\ndescription: "Say "hello" nicely"\n---\n', 'Say "hello" nicely'),
        ("<!-- A\nlicence -->\n\n---\ndescription: Found\n---\n", "Found"),
        ("<!-- A\nlicence -->\n***\n# Title", "Title"),
    ],
)
def test_the_description_is_what_its_author_meant(text, description):
    assert parse_skill(text, "repo", "slug").description == description


@pytest.mark.parametrize("cases", ["evals", "Evals"])
def test_no_link_brings_in_a_case(tmp_path, cases):
    write_files(tmp_path, {"a/SKILL.md": "A", "b/SKILL.md": "B", f"b/{cases}/answer": "42"})
    (tmp_path / "a/notes").symlink_to(f"../b/{cases}/answer")
    assert load_skill(tmp_path / "a", "repo", tmp_path).files["notes"].kind == "link"
