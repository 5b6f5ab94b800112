"""`harness connect` edits settings as people keep them, and takes out exactly what it put in."""

import json
import tomllib

import pytest

from cli.main import main
from tests.support.world import write_files

THEIR_HOOK = {"hooks": [{"type": "command", "command": "say done"}]}
CLAUDE = {"model": "öpus", "permissions": {"allow": ["Bash(ls)"]}, "hooks": {"Stop": [THEIR_HOOK]}}
SERVERS = {"mcpServers": {"mine": {"command": "x", "env": {"API_KEY": "their-key-0123456789"}}}}
CODEX = """\
# My settings
model   = "gpt-5.5"  # for now

[mcp_servers.mine]
command = 'x'

[tui]
theme = "dark"
"""
SAVED_AS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
}


@pytest.fixture
def home(world, monkeypatch):
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    return world.home


def files_in(home):
    return {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}


def connect(*words):
    return main(["connect", *words, "--yes"])


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("adapter", ["claude-code", "codex"])
def test_undoing_gives_back_the_same_bytes(home, capsys, adapter, saved):
    texts = {
        ".claude/settings.json": json.dumps(CLAUDE, indent="\t", ensure_ascii=False) + "\n",
        ".claude.json": json.dumps(SERVERS, indent=2) + "\n",
        ".codex/hooks.json": json.dumps({"hooks": {"Stop": [THEIR_HOOK]}}, indent=4) + "\n",
        ".codex/config.toml": CODEX,
    }
    write_files(home, {name: saved(text) for name, text in texts.items()})
    before = files_in(home)

    assert (connect(adapter, "--dry-run"), files_in(home)) == (0, before)
    shown = capsys.readouterr().out
    assert "cli.connect.hook" in shown and "their-key" not in shown
    assert connect(adapter) == 0
    connected = files_in(home)
    assert sum(connected[name] != before[name] for name in before) == 2
    assert b"".join(connected.values()).count(b"say done") == 2
    assert (connect(adapter), files_in(home)) == (0, connected)
    assert (connect(adapter, "--undo"), files_in(home)) == (0, before)


@pytest.mark.parametrize(
    "config",
    [
        "",
        'mcp_servers = { mine = { command = "x" } }\n',
        '[mcp_servers.a]\ncommand = "x"\n[tui]\ntheme = "t"\n[mcp_servers.b]\ncommand = "y"\n',
        '[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "x"\n',
    ],
)
def test_each_way_of_writing_toml_keeps_its_meaning(home, config):
    path = home / ".codex/config.toml"
    write_files(home, {".codex/config.toml": config} if config else {})

    assert connect("codex") == 0
    assert tomllib.loads(path.read_text())["mcp_servers"]["harness"]["args"][-1] == "codex"
    assert connect("codex", "--undo") == 0
    assert tomllib.loads(path.read_text()) == tomllib.loads(config) if config else not files_in(home)


def test_a_hook_that_was_added_later_keeps_its_trust(home):
    connect("codex")
    hooks, config = home / ".codex/hooks.json", home / ".codex/config.toml"
    settings = json.loads(hooks.read_text())
    settings["hooks"]["Stop"].append(THEIR_HOOK)
    hooks.write_text(json.dumps(settings))
    config.write_text(config.read_text() + f'[hooks.state."{hooks}:stop:1:0"]\ntrusted_hash = "sha256:theirs"\n')

    assert connect("codex", "--undo") == 0

    assert json.loads(hooks.read_text()) == {"hooks": {"Stop": [THEIR_HOOK]}}
    trust = {f"{hooks}:stop:0:0": {"trusted_hash": "sha256:theirs"}}
    assert tomllib.loads(config.read_text()) == {"hooks": {"state": trust}}


def test_a_linked_file_stays_linked_and_keeps_its_mode(home):
    write_files(home, {"dotfiles/claude.json": "{}"})
    real, link = home / "dotfiles/claude.json", home / ".claude.json"
    real.chmod(0o640)
    link.symlink_to(real)

    assert connect("claude-code") == 0

    assert (link.is_symlink(), real.stat().st_mode & 0o777, "mcpServers" in real.read_text()) == (True, 0o640, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (".claude/settings.json", '{"model": "x",}', "not valid JSON"),
        (".claude/settings.json", '{"hooks": []}', "`hooks` is not a table"),
        (".claude/settings.json", '{"disableAllHooks": true}', "no session could be recorded"),
        (".claude.json", '{"mcpServers": {"harness": {"command": "other"}}}', "another MCP server"),
        (".codex/config.toml", 'mcp_servers.mine.command = "x"\nmodel = "m"\n', "cannot be edited safely"),
        (".codex/config.toml", "model = ", "not valid TOML"),
        (".codex/config.toml", "model = 'x'".encode("utf-16"), "not UTF-8"),
    ],
)
def test_settings_that_cannot_be_edited_are_named_and_none_is_touched(home, capsys, name, content, message):
    write_files(home, {name: content})
    before = files_in(home)

    assert connect("codex" if "codex" in name else "claude-code") == 2

    error = capsys.readouterr().err
    assert (message in error, name in error, files_in(home)) == (True, True, before)
