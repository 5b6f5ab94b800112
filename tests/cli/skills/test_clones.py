import pytest

from cli.skills.clones import configured_name
from protocol.config import Config
from protocol.config.models import ModelApiConfig
from protocol.config.skill_repos import SkillRepo


def config_with(remote):
    api = ModelApiConfig(base_url="http://127.0.0.1:9/v1", embedding_model="embedder")
    return Config(model_api=api, skill_repo={"team": SkillRepo(remote=remote)})


@pytest.mark.parametrize(
    ("remote", "same"),
    [
        ("https://forge.invalid/org/skills", True),
        ("https://Forge.invalid/org/skills.git/", True),
        ("ssh://git@forge.invalid:2222/org/skills.git", True),
        ("https://forge.invalid/org/skills-2", False),
        ("https://other.invalid/org/skills", False),
    ],
)
def test_a_checkout_is_known_by_any_spelling_of_its_remote(world, remote, same):
    world.commit()
    world.git("remote", "add", "upstream", "git@forge.invalid:org/skills.git")
    assert configured_name(config_with(remote), world.repo) == ("team" if same else None)


def test_a_local_remote_is_its_own_checkout(world):
    world.commit()
    assert configured_name(config_with(f"file://{world.repo}/.git"), world.repo) == "team"
    assert configured_name(config_with(str(world.home)), world.repo) is None
