import pytest

from cli.distill.candidate import read_candidate
from cli.distill.destination import find_destination
from cli.distill.vetting import Held, check_visibility
from cli.vcs.forge.repository import Repository
from cli.vcs.forge.servers import server_at
from protocol.config import Config
from protocol.files.decoding import decode
from tests.support.github import github  # noqa: F401


def config_with(**repo):
    api = {"base_url": "http://127.0.0.1:1/v1", "embedding_model": "any"}
    return decode(Config, {"model_api": api, "skill_repo": {"team": repo}}, "config")


def test_a_skill_keeps_its_place_in_its_own_checkout_and_else_takes_the_repos_path(world):
    skill = world.skill()
    config = config_with(remote="git@git.example.com:acme/skills.git", path="agents/skills", branch="stable")
    to = find_destination(config, "team", skill)
    assert (to.remote.name, to.folder, to.branch) == ("acme/skills", "agents/skills/guide", "stable")
    world.commit()
    world.git("remote", "add", "origin", "https://git.example.com/Acme/skills")
    assert find_destination(config, None, skill).folder == "skills/guide"


@pytest.mark.parametrize("cited", ["acme/app", "{url}/acme/app/pull/3", "https://intranet.invalid/acme/open"])
@pytest.mark.parametrize(
    ("private", "declared", "is_held"),
    [(True, {"public": False}, False), (True, {}, True), (False, {"public": False}, True)],
)
def test_a_repo_is_private_only_if_the_forge_and_the_config_agree(world, github, cited, private, declared, is_held):  # noqa: F811
    skill = world.skill()
    (skill / "SKILL.md").write_text(f"---\nprovenance:\n- repo: {cited.format(url=github.url)}\n---\nSteps.\n")
    github.on("GET", "/repos/acme/skills", {"full_name": "acme/skills", "private": private})
    github.on("GET", "/repos/acme/app", {"full_name": "acme/app", "private": True})
    to = find_destination(config_with(remote=f"{github.url}/acme/skills", **declared), "team", skill)
    server = server_at(github.api, "token")
    with Repository(server, "acme/skills") as repository:
        try:
            check_visibility(read_candidate(skill), to, repository, [server])
        except Held as held:
            assert (is_held, held.kind) == (True, "visibility")
        else:
            assert not is_held
