import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli.vcs.forge.servers import known_servers, parse_remote, server_at, server_of
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.decoding import decode


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("https://github.com/Acme/skills.git", "https://github.com/Acme/skills"),
        ("git@github.com:acme/.github.git", "https://github.com/acme/.github"),
        ("ssh://git@ssh.github.com:443/acme/skills", "https://github.com/acme/skills"),
        ("HTTPS://me:p@ss@Git.Example.com:443/gitea/acme/my.skills/\n", "https://git.example.com/gitea/acme/my.skills"),
        ("http://[::1]:3000/acme/skills.git", "http://[::1]:3000/acme/skills"),
        ("ssh://git@git.example.com:2222/acme/skills.git", "https://git.example.com/acme/skills"),
        ("/srv/acme/skills.git", None),
        ("file:///srv/acme/skills", None),
        ("https://git.example.com/skills", None),
        ("https://git.example.com/acme/..", None),
    ],
)
def test_remotes(remote, url):
    parsed = parse_remote(remote)
    assert (parsed and parsed.url) == url


@given(st.text("abc:@%!.-", max_size=12), st.text("ab/.:@?#", max_size=12))
def test_no_remote_keeps_its_credentials_or_leaves_its_path(login, path):
    if parsed := parse_remote(f"https://SECRET{login}@host/{path}"):
        assert "secret" not in repr(parsed).lower()
        assert parsed.host == "host"
        assert not {"", ".", ".."} & set(parsed.name.split("/"))


def token_for(remote, config=None, named=None):
    server = server_of(parse_remote(remote), known_servers(decode(Config, config or {}, "config"), named))
    return server and server.token


def test_a_token_is_only_for_the_server_that_was_named(monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "for-gitea")
    monkeypatch.setenv("GITHUB_TOKEN", "for-github")
    assert token_for("git@github.com:a/b") == "for-github"
    assert token_for("https://git.example.com/a/b") is None
    assert token_for("git@git.example.com:a/b", named="https://git.example.com/") == "for-gitea"
    config = {"distill": {"to": "https://git.example.com/a/skills"}}
    assert token_for("https://git.example.com/a/b", config) == "for-gitea"
    for other in ("http://git.example.com", "https://git.example.com:8443", "https://github.com.example.com"):
        assert token_for(f"{other}/a/b", config) is None


def test_a_gitea_jobs_token_is_not_for_github(monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example.com")
    monkeypatch.setenv("GITEA_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_TOKEN", "of-the-job")
    assert token_for("https://git.example.com/a/b") == "of-the-job"
    assert token_for("https://github.com/a/b") is None


def test_api_addresses():
    assert server_at("https://github.com/").api == "https://api.github.com"
    assert server_at("https://acme.ghe.com").api == "https://api.acme.ghe.com"
    assert server_at("https://code.example.com/api/v3").is_github
    assert server_at("https://code.example.com/git/api/v1").url == "https://code.example.com/git"


@pytest.mark.parametrize(("address", "token"), [("https://me:hunter2@host", None), ("https://host", "hunter2\nX: y")])
def test_a_bad_address_or_token_is_refused_and_not_quoted(address, token):
    with pytest.raises(InputError) as caught:
        server_at(address, token)
    assert "hunter2" not in str(caught.value)
