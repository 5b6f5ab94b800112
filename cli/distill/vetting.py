"""What must hold of a candidate's files and evidence before any of it leaves this machine."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from cli.distill.candidate import Candidate
from cli.distill.destination import Destination, cited_remote
from cli.distill.evidence import MergedFix
from cli.vcs.forge.client import ForgeError, Server
from cli.vcs.forge.repository import Repository
from cli.vcs.forge.servers import GITHUB, TOKEN_VARIABLES, Remote, server_of
from protocol.adapters import ADAPTERS
from protocol.config import Config, env_files
from protocol.config.distill import DistillConfig
from protocol.errors import HarnessError
from protocol.secrets import is_secret_name, read_env_file
from protocol.secrets.redaction import Redactor
from protocol.skills import EVALS

_KEY_FILE = re.compile(
    r"(^|/)([^/]*\.env|\.env\.(?!example|sample|template|dist)[^/]+|\.envrc|\.npmrc|id_\w+|[^/]+\.(pem|key))$"
)
_OPAQUE = re.compile(r"[A-Za-z0-9]{20,}")  # Whatever its name, such a value is no region, address or model.


class Held(HarnessError):
    """The candidate gets no pull request."""

    exit_code = 1

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


def check_secrets(config: Config, candidate: Candidate) -> None:
    """Only for keys that are known, or in a file made for keys. Guides and cases often hold made-up ones."""
    for name, file in candidate.files.items():
        in_a_case = name.lower().startswith(f"{EVALS}/")
        if not in_a_case and _KEY_FILE.search(name) and Redactor().data(file.data) != file.data:
            raise Held("secret", f"{name} holds what looks like a key; move it out, or have git ignore it")
    in_shell = {*TOKEN_VARIABLES, *(name for adapter in ADAPTERS for name in ADAPTERS[adapter].credentials)}
    secrets = [(name, os.environ.get(name, "").strip()) for name in sorted(in_shell)]
    referenced = re.findall(r"\$\{(\w+)\}", msgspec.json.encode(config).decode())
    for path in filter(Path.exists, map(Path, env_files(config))):
        for name, value in read_env_file(path).items():
            if is_secret_name(name) or name in referenced or _OPAQUE.search(value):
                secrets.append((name, value))
    for variable, value in secrets:
        redactor = Redactor({"value": value})  # Under a plain name, a short placeholder such as `none` is no secret.
        for name, file in candidate.files.items():
            if redactor.known(file.data) != file.data:
                raise Held("secret", f"{name} holds the value of {variable}")


def check_scope(candidate: Candidate, settings: DistillConfig) -> None:
    if settings.min_repos > 1 and len(candidate.sources) < settings.min_repos:
        raise Held("scope", f"`min_repos` is {settings.min_repos}, and its evidence is from {len(candidate.sources)}")


def check_visibility(candidate: Candidate, to: Destination, repository: Repository, servers: Sequence[Server]) -> None:
    if repository.about.private and not to.declared_public:
        return
    for source in candidate.sources:
        remote = cited_remote(source, to.remote) if source else None
        merges = [item.merge for item in candidate.evidence.values() if item.repository == source]
        if not remote or not _is_open_to(repository, remote, merges, servers):
            key = f"`skill_repo.{to.declared_public}.public`"
            why = f"{key} is not false" if repository.about.private else "it is public"
            raise Held(
                "visibility",
                f"evidence from {remote.url if remote else 'a repository on no forge'} is not known to be public, "
                f"and {repository.url} counts as public ({why}). Propose it to a private repo, or pass "
                "--public-evidence if its code may be published",
            )


def _is_open_to(destination: Repository, remote: Remote, merges: Sequence[str], servers: Sequence[Server]) -> bool:
    """Whether all who can read the destination can read this. A server that is open to us may be on an intranet."""
    server = server_of(remote, servers)
    if server is None or server.url not in (GITHUB, destination.server.url):
        return False
    is_itself = server.url == destination.server.url and remote.name.lower() == destination.name.lower()
    # Gitea calls a repository public even where its owner is not, so it is asked as a stranger would ask.
    with Repository(server if server.is_github or is_itself else replace(server, token=None), remote.name) as source:
        try:
            return (is_itself or not source.about.private) and all(map(source.commit, merges))
        except ForgeError as error:
            if error.status is None:
                raise
            return False


def check_reverts(candidate: Candidate, to: Destination, servers: Sequence[Server], days: int) -> set[str]:
    """Gives the cases whose fix is known to stand. The others' repositories could not be asked."""
    standing = set()
    for case, item in candidate.evidence.items():
        remote = cited_remote(item.repository, to.remote) if item.repository else None
        if remote and (server := server_of(remote, servers)):
            with Repository(server, remote.name) as source:
                try:
                    standing |= {case} if _stands(source, item, days) else set()
                except ForgeError as error:
                    if error.status is None:
                        raise
    return standing


def _stands(repository: Repository, item: MergedFix, days: int) -> bool:
    merge = repository.commit(item.merge)
    if merge is None or merge.commit.committer is None:
        return False
    pull = repository.pull(item.pull) if item.pull else None
    at = (pull and pull.merged_at) or merge.commit.committer.date
    if revert := repository.revert_of(item.merge, at, days, pull):
        raise Held("reverted", f"its evidence, {item.merge[:10]} in {repository.url}, was reverted by {revert[:10]}")
    return True
