"""The commit status `harness/eval`: pending while the gate runs, and green only for a pass."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies

import msgspec

from cli.terminal import note
from cli.text import one_line
from cli.vcs import git
from cli.vcs.forge import servers
from cli.vcs.forge.client import ForgeClient, ForgeError, Server
from cli.vcs.forge.repository import Repository
from protocol.config import Config, load_config
from protocol.errors import HarnessError, InputError, first_cause
from protocol.files.trees import LITTER
from protocol.secrets.redaction import Redactor
from protocol.skills import SKILL_FILE, skill_file

CONTEXT = "harness/eval"
MAX_DESCRIPTION = 140  # GitHub refuses a longer one.
MARKER = f"<!-- {CONTEXT} -->"  # Starts the comment, so that the next run finds it.

_NO_VERDICT = "## ⚠️ No verdict\n\nThe latest run ended without one. The commit status says why."
_STATES = {"pass": "success", "fail": "failure", "inconclusive": "failure"}


@dataclass
class Outcome:
    """What the commit will show. Whatever ends the run before `record` leaves an error."""

    state: str = "error"
    description: str = "The run ended with no verdict"
    comment: str | None = None  # In Markdown.

    def record(self, verdict: str, reason: str, comment: str | None = None) -> None:
        self.state, self.description, self.comment = _STATES.get(verdict, "error"), f"{verdict}: {reason}", comment


@dataclass(frozen=True)
class _Commit:
    server: Server
    repository: str
    sha: str

    def post(self, state: str, description: str) -> bool:
        # GitHub also refuses characters outside the Basic Multilingual Plane.
        text = "".join(c for c in self.server.redact(description) if c <= "\uffff")
        body = {"context": CONTEXT, "state": state, "description": one_line(text, MAX_DESCRIPTION)}
        run = os.environ.get("GITHUB_RUN_ID" if self.server.is_github else "GITHUB_RUN_NUMBER")
        if run and self.server.url == servers.actions_url():
            body["target_url"] = f"{self.server.url}/{self.repository}/actions/runs/{run}"
        try:
            with ForgeClient(self.server) as client:
                client.send("POST", f"/repos/{self.repository}/statuses/{self.sha}", body, msgspec.Raw)
        except ForgeError as error:
            note(f"warning: {CONTEXT} could not be set to {state}: {error}")
            return False
        note(f"{CONTEXT} on {self.repository}@{self.sha[:10]}: {state}")
        return True

    def comment(self, text: str | None) -> None:
        """With no text, an earlier comment is marked as outdated, and none is begun."""
        text = text and Redactor({"TOKEN": self.server.token or ""}).text(text)
        try:
            with Repository(self.server, self.repository) as repository:
                event = _pull_request()
                numbers = [event.number] if event and event.number else repository.open_pulls_at(self.sha)
                for number in numbers:
                    body = f"{text or _NO_VERDICT}\n\nMeasured at {self.sha}."
                    repository.keep_comment(number, MARKER, body, only_if_there=text is None)
        except (ForgeError, InputError) as error:
            note(f"warning: the comment could not be posted: {error}")
            return
        if not numbers:
            note(f"No comment is posted, since no open pull request ends at {self.sha[:10]}")


@contextmanager
def reporting(path: Path, forge: str | None = None, *, comments: bool = False) -> Iterator[Outcome]:
    """Post `pending` for the checkout around `path`, and the outcome when the block ends, however it ends."""
    outcome = Outcome()
    try:
        commit = _find_commit(path, forge)
    except InputError as error:
        note(f"The commit status {CONTEXT} is not posted: {error}")
        commit = None
    if commit is None:
        yield outcome
        return
    with _reporting_a_kill(commit):
        try:
            is_pending = commit.post("pending", "Measuring the changed skills")
            yield outcome
        except BaseException as error:
            commit.post("error", _why(first_cause(error)))
            if comments:
                commit.comment(None)
            raise
        is_posted = commit.post(outcome.state, outcome.description)
    if comments:
        commit.comment(outcome.comment)
    if is_pending and not is_posted and outcome.state == "success":
        raise ForgeError(f"the verdict is pass, but {CONTEXT} still shows pending; run this again to post it")


def _why(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "No verdict: interrupted"
    return f"No verdict: {error if isinstance(error, HarnessError) else type(error).__name__}"


@contextmanager
def _reporting_a_kill(commit: _Commit) -> Iterator[None]:
    """A copy of this process waits on a pipe, which closes by itself only if this one is killed outright."""
    # macOS crashes a copy that looks up the system's proxies, which is skipped once the environment names any.
    proxies = {f"{scheme}_proxy": url for scheme, url in {"no": "localhost", **getproxies()}.items()}
    waiting, held = os.pipe()
    if (watcher := os.fork()) == 0:
        try:
            os.setsid()
            os.environ.update(proxies)
            os.close(held)
            os.read(waiting, 1)
            commit.post("error", "No verdict: the process was killed")
        finally:
            os._exit(0)
    os.close(waiting)
    try:
        yield
    finally:
        os.kill(watcher, signal.SIGKILL)
        os.waitpid(watcher, 0)
        os.close(held)


def _find_commit(path: Path, forge: str | None) -> _Commit:
    url = servers.server_at(forge).url if forge else servers.actions_url()
    if url is None:
        raise InputError("this is no GitHub or Gitea Actions job, and no --forge was given")
    server = _server(url, forge)
    top = git.top_level(next(folder for folder in (path, *path.absolute().parents) if folder.is_dir()).absolute())
    if top is None:
        raise InputError(f"{path} is not in a git checkout")
    if edited := _edited_skill_file(top):
        raise InputError(f"{edited.relative_to(top)} is not committed, so no commit holds what is measured")
    if url == servers.actions_url() and (name := os.environ.get("GITHUB_REPOSITORY")):
        pull = _pull_request()
        return _Commit(server, name, _measured_commit(top, pull.head.sha if pull else None))
    origin = servers.origin_of(top)
    if origin is None:
        raise InputError(f"the `origin` of {top} names no repository")
    return _Commit(server, origin.name, _measured_commit(top, None))


def _server(url: str, forge: str | None) -> Server:
    """A config that cannot be used costs no status: the commit should show that, and a job has its own token."""
    problem = ""
    try:
        known = servers.known_servers(load_config(), forge)
    except InputError as error:
        known, problem = servers.known_servers(Config(), forge), f", or fix the config: {error}"
    server = next(server for server in known if server.url == url)
    if not server.token:
        raise InputError(f"there is no token for {url}; set {servers.token_variable(server)}{problem}")
    return server


def _edited_skill_file(top: Path) -> Path | None:
    for path in sorted(git.edited_since(top, "HEAD")):
        folders = [folder for folder in path.parents if folder.is_relative_to(top)]
        is_measured = LITTER.isdisjoint(path.relative_to(top).parts)
        if is_measured and (path.name.lower() == SKILL_FILE.lower() or any(map(skill_file, folders))):
            return path
    return None


def _measured_commit(top: Path, pull_head: str | None) -> str:
    """A pull request's job checks out a merge that no one sees, so the status belongs on the head that was merged."""
    head = git.git_text(top, "rev-parse", "HEAD")
    if pull_head in (None, head):
        return head
    # Read from the object itself, since a shallow clone hides a commit's parents.
    header = git.git_text(top, "cat-file", "commit", "HEAD").partition("\n\n")[0]
    if header.count("\nparent ") != 2 or f"\nparent {pull_head}\n" not in header:
        raise InputError(f"the checkout is neither the pull request's head, {pull_head}, nor a merge of it")
    return str(pull_head)


class _Head(msgspec.Struct):
    sha: str


class _PullRequest(msgspec.Struct):
    head: _Head
    number: int | None = None


class _Event(msgspec.Struct):
    pull_request: _PullRequest | None = None


def _pull_request() -> _PullRequest | None:
    if not (file := os.environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = msgspec.json.decode(Path(file).read_bytes(), type=_Event)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"the job's event cannot be read from {file}: {error}") from None
    return event.pull_request
