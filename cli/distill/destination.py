"""The skill repo that a candidate is proposed to."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cli.vcs import git
from cli.vcs.forge.servers import Remote, origin_of, parse_remote, remote_named
from protocol.config import Config
from protocol.errors import InputError


class Destination(NamedTuple):
    remote: Remote
    folder: str  # The skill's, in that repository.
    branch: str | None  # None for the default one.
    declared_public: str | None  # The [skill_repo] that does not say `public = false`.


def find_destination(config: Config, to: str | None, skill: Path) -> Destination:
    """`to`, or else the `origin` of the checkout that holds the skill."""
    top = git.top_level(skill)
    origin = origin_of(top) if top else None
    remote = remote_named(config, to) if to else origin
    if remote is None:
        raise InputError("there is no skill repo to propose to: pass --to URL, or set `to` in [distill]")
    same = [n for n, repo in config.skill_repo.items() if (r := parse_remote(repo.remote)) and r.is_same(remote)]
    name = to if to in same else next(iter(same), None)
    repo = config.skill_repo[name] if name else None
    if top and origin and origin.is_same(remote):
        folder = PurePosixPath(skill.relative_to(top))
    else:
        folder = PurePosixPath(repo.path if repo and repo.path is not None else "skills", skill.name)
    if not folder.parts or folder.is_absolute() or ".." in folder.parts:
        raise InputError(f"{skill} would be proposed as `{folder}`, and a proposal must be a folder inside its repo")
    return Destination(remote, str(folder), repo.branch if repo else None, name if repo and repo.public else None)


def cited_remote(source: str, destination: Remote) -> Remote | None:
    """A repository as provenance names it: by its address, a page of it, or owner/name on the skill repo's server."""
    if re.fullmatch(r"[\w-]+/[\w.-]+", source, re.ASCII):
        return destination._replace(name=source)
    return parse_remote(re.sub(r"(?<=[^/])/(pulls?|issues|commit)/\w+/?$", "", source))
