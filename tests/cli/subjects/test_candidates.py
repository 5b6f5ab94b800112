"""What `eval run` makes of an instruction file, an `.mcp.json` or a plugin, before anything is spent."""

import json

import pytest

from cli.planning.preflight import preflight
from cli.subjects.finding import find_subjects
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.errors import InputError
from protocol.messages.treatments import FILES_FOLDER
from tests.support.world import write_files

CASE = {"evals/one/case.toml": 'prompt = "Go."\n[[grader]]\ntype = "final_regex"\npattern = "right"\n'}
MANIFEST = {".claude-plugin/plugin.json": '{"name": "kit"}'}


@pytest.fixture
def find(world, monkeypatch):
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    for adapter in ("claude-code", "codex", "pi"):
        table = {"adapter": adapter, "model": "m", "executable": "/bin/true", "base_url": "http://127.0.0.1:9/v1"}
        world.configure(eval_target={adapter: table | ({"base_url": "http://127.0.0.1:9"} if "-" in adapter else {})})
    write_files(world.repo, CASE)

    def find(word, files=None, target="claude-code", **more):
        write_files(world.repo, files or {})
        options = Options(paths=(str(world.repo / word),), targets=(target,), **more)
        config = load_config(world.config_file)
        return preflight(config, options, find_subjects(config, options)).subjects

    return find


def given(subject):
    """The with-arm's treatment, with its files in place of their key."""
    return subject.head.treatment(lambda upload: upload.tree, has_it=True)


def server(**entry):
    return {".mcp.json": json.dumps({"mcpServers": {"db": entry}})}


def test_an_instruction_file_brings_its_imports_and_nothing_private(world, find):
    text = "@AGENTS.md, @.env @evals/one/case.toml @ignored.md @../outside.md `@quoted.md` me@quoted.md"
    files = dict.fromkeys((".env", "ignored.md", "../outside.md", "quoted.md"), "private")
    write_files(world.repo, files | {".gitignore": "ignored.md", "AGENTS.md": "\ufeffShared\r\n@CLAUDE.md"})
    world.commit()
    (subject,) = find("CLAUDE.md", {"CLAUDE.md": text})
    assert given(subject).instructions == f"{text}\n\nShared\n@CLAUDE.md"


def test_a_link_is_followed_only_inside_the_repository(world, find):
    write_files(world.repo, {"AGENTS.md": "Shared", "../outside.md": "private"})
    (world.repo / "CLAUDE.md").symlink_to("AGENTS.md")
    (world.repo / "GEMINI.md").symlink_to("../outside.md")
    world.commit()
    assert given(find("CLAUDE.md@HEAD")[0]).instructions == "Shared"
    with pytest.raises(InputError, match="a link to a file outside"):
        find("GEMINI.md")


def test_a_servers_own_files_are_copied_and_the_workspace_is_left_alone(find):
    entry = server(
        command="sh", args=["${CLAUDE_PROJECT_DIR}/tools/db/run.sh", ".", "--x"], env={"API_KEY": "hush-hush"}
    )
    (subject,) = find(".mcp.json", entry | {"tools/db/run.sh": "", "tools/lib.sh": "", "tools/.env": "", "other": ""})
    treatment = given(subject)
    assert treatment.mcp_servers["db"].command == ("sh", f"${{HOME}}/{FILES_FOLDER}/tools/db/run.sh", ".", "--x")
    assert set(treatment.files) == {"tools/db/run.sh", "tools/lib.sh"}
    assert list(treatment.secrets().values()) == ["hush-hush"]


@pytest.mark.parametrize(
    ("word", "files", "target", "message"),
    [
        (".mcp.json", server(command="sh"), "pi", "pi cannot be given MCP servers.*claude-code, codex"),
        (
            "kit",
            {f"kit/{name}": text for name, text in (MANIFEST | CASE).items()},
            "codex",
            "codex cannot be given a plugin",
        ),
        (
            ".mcp.json",
            server(command="sh", env={"A": "${HOME}${GH_TOKEN}${B:-}"}),
            "codex",
            r"^[^\n]*needs \${GH_TOKEN}[^\n]*$",
        ),
        (".mcp.json", server(command="no-such-program"), "codex", "no-such-program, which is not found"),
        (".mcp.json", server(command="sh", args=["evals/one/case.toml"]), "codex", "holds cases or keys"),
        (".mcp.json", server(command="sh", args="x"), "codex", r"mcpServers\.db.*args"),
        (".mcp.json", server(type="sse", url="https://mcp.example/sse"), "codex", "sse is not supported"),
        (".mcp.json", server(), "codex", "either a `command` or a `url`"),
        (".mcp.json", {".mcp.json": "{,}"}, "codex", "not valid JSON"),
        (".mcp.json", {".mcp.json": '{"mcpServers": {}}'}, "codex", "names no server"),
        ("AGENTS.md", {"AGENTS.md": "\n"}, "codex", "is empty"),
        ("v2.md", {"v2.md": "---\nname: a\ndescription: b\n---\nc"}, "codex", "written as a skill"),
        ("docs/AGENTS.md", {"docs/AGENTS.md": "Rules"}, "codex", "Name a suite with --cases"),
    ],
)
def test_what_cannot_be_given_is_refused(find, word, files, target, message):
    with pytest.raises(InputError, match=message):
        find(word, files, target)


def test_a_plugin_is_measured_whole_unless_its_skills_have_cases(world, find):
    world.skill()
    write_files(world.repo, MANIFEST | {".env": "private", ".gitignore": "notes\ndist", "notes": "", "dist/a.js": ""})
    world.commit()
    (whole,) = find(".")
    assert set(given(whole).files) == {*MANIFEST, ".gitignore", "dist/a.js", "skills/guide/SKILL.md"}
    assert whole.head.others == ()
    world.case()
    assert [subject.head.name for subject in find(".")] == ["guide"]
    assert find(".", cases=str(world.repo / "evals"))[0].head.kind == "a plugin"


def test_the_merge_gate_holds_an_instruction_file_to_its_base_on_the_bases_cases(world, find):
    world.commit()
    assert [subject.gate for subject in find("CLAUDE.md", {"CLAUDE.md": "Old"}, changed_since="main")] == ["promotion"]
    world.commit()
    assert find("CLAUDE.md", changed_since="main") == []
    edit = {"CLAUDE.md": "New", "evals/one/case.toml": CASE["evals/one/case.toml"].replace("Go.", "Easier.")}
    for more in ({}, {"cases": str(world.repo / "evals")}):
        (subject,) = find("CLAUDE.md", edit, changed_since="main", **more)
        assert (subject.gate, subject.cases[0].prompt) == ("regression", "Go.")
        assert subject.base.addon.instructions == "Old"


def test_alone_takes_the_siblings_from_both_arms(world, find):
    world.case()
    world.skill("other")
    world.commit()
    assert [len(find("skills/guide", alone=alone)[0].head.others) for alone in (False, True)] == [1, 0]
