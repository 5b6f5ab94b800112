"""One repository on a forge. Where GitHub and Gitea differ, the difference ends here."""

import base64
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

import msgspec

from cli.vcs.forge.client import ForgeClient, ForgeError, Server

_RED = ("failure", "error", "timed_out")
_GREEN = ("success", "neutral", "skipped", "warning")
_UNSUBMITTED = ("PENDING", "REQUEST_REVIEW")
_CLOCK_SLACK = timedelta(hours=1)  # A commit's date comes from its author's clock.
_REVERTED_COMMIT = re.compile(r"(?:This reverts commit|^revert) ([\da-f]{7,64})\b", re.IGNORECASE | re.MULTILINE)


class About(msgspec.Struct):
    full_name: str
    private: bool = True
    default_branch: str = ""


class User(msgspec.Struct):
    login: str


class Branch(msgspec.Struct):
    ref: str
    sha: str
    repo: About | None = None


class Pull(msgspec.Struct):
    number: int
    html_url: str
    title: str
    state: str
    head: Branch
    base: Branch
    updated_at: datetime
    body: str | None = None
    user: User | None = None
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None

    @property
    def outcome(self) -> str:
        return "merged" if self.merged_at else self.state


class Signature(msgspec.Struct):
    date: datetime


class CommitText(msgspec.Struct):
    message: str
    author: Signature | None = None
    committer: Signature | None = None


class Parent(msgspec.Struct):
    sha: str


class Commit(msgspec.Struct):
    sha: str
    commit: CommitText
    parents: list[Parent] = []


class Review(msgspec.Struct):
    state: str
    commit_id: str | None = None
    user: User | None = None


class _Status(msgspec.Struct):
    id: int
    context: str
    state: str = ""  # GitHub's name for it.
    status: str = ""  # Gitea's.


class _CheckRun(msgspec.Struct):
    conclusion: str | None = None


class _CheckRuns(msgspec.Struct):
    check_runs: list[_CheckRun]


class _Label(msgspec.Struct):
    name: str


class _Issue(msgspec.Struct):
    body: str | None = None
    pull_request: object = None


class _Comment(msgspec.Struct):
    id: int
    body: str | None = None
    user: User | None = None


class Repository(ForgeClient):
    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server)
        self.name = name
        self.url = f"{server.url}/{name}"
        self._path = f"/repos/{name}"
        self._commits: dict[int, list[Commit]] = {}
        # Gitea computes these for every commit unless it is told not to.
        self._briefly = {} if self.server.is_github else dict.fromkeys(("stat", "verification", "files"), "false")

    @cached_property
    def about(self) -> About:
        return self.get(self._path, About)

    def git_settings(self) -> dict[str, str]:
        """Config that lets git reach it, to be passed in the environment and never in an argument or a URL."""
        settings = {"http.followRedirects": "false", "credential.helper": ""}
        if self.server.token:
            login = base64.b64encode(f"x-access-token:{self.server.token}".encode()).decode()
            settings[f"http.{self.server.url}/.extraHeader"] = f"Authorization: Basic {login}"
        return settings

    def pull(self, number: int) -> Pull:
        return self.get(f"{self._path}/pulls/{number}", Pull)

    def pulls(self) -> Iterator[Pull]:
        """The most recently updated first."""
        order = {"sort": "updated", "direction": "desc"} if self.server.is_github else {"sort": "recentupdate"}
        return self.each(f"{self._path}/pulls", Pull, state="all", **order)

    def pulls_with_commit(self, sha: str) -> list[Pull]:
        """Open and merged ones. Gitea cannot be asked this, so it gives none."""
        can_tell = self.server.is_github and self.commit(sha)
        return list(self.each(f"{self._path}/commits/{sha}/pulls", Pull)) if can_tell else []

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        request = {"head": branch, "base": base, "title": title, "body": body}
        return self.send("POST", f"{self._path}/pulls", request, Pull)

    def describe_pull(self, number: int, body: str) -> Pull:
        return self.send("PATCH", f"{self._path}/pulls/{number}", {"body": body}, Pull)

    def open_pulls_at(self, sha: str) -> list[int]:
        pulls = self.each(f"{self._path}/pulls", Pull, state="open")
        return [pull.number for pull in pulls if pull.head.sha == sha]

    def keep_comment(self, number: int, marker: str, text: str, *, only_if_there: bool = False) -> None:
        """Rewrites the token's own comment that starts with `marker`. Anyone else could edit theirs afterwards."""
        path, body = f"{self._path}/issues/{number}/comments", {"body": f"{marker}\n{text}"}
        marked = [each for each in self.each(path, _Comment) if (each.body or "").startswith(marker)]
        if own := [each for each in marked if each.user and self._is_own(each.user.login)]:
            self.send("PATCH", f"{self._path}/issues/comments/{own[-1].id}", body, msgspec.Raw)
        elif not only_if_there:
            self.send("POST", path, body, msgspec.Raw)

    def _is_own(self, login: str) -> bool:
        try:
            return login == self.get("/user", User).login
        except ForgeError as error:
            if error.status not in (401, 403, 404):
                raise
        # A job's or an app's token belongs to no user.
        return login.endswith("[bot]") or login == "gitea-actions"

    def request_reviews(self, number: int, reviewers: Sequence[str]) -> None:
        path = f"{self._path}/pulls/{number}/requested_reviewers"
        self.send("POST", path, {"reviewers": reviewers}, msgspec.Raw)

    def add_labels(self, number: int, labels: Sequence[str]) -> list[str]:
        """Gives those that were not added. Gitea passes over a label that it lacks, and says nothing."""
        added = self.send("POST", f"{self._path}/issues/{number}/labels", {"labels": labels}, list[_Label])
        return [name for name in labels if name.casefold() not in {label.name.casefold() for label in added}]

    def issue_body(self, number: int) -> str:
        """Empty if that number is a pull request's."""
        issue = self.get(f"{self._path}/issues/{number}", _Issue)
        return "" if issue.pull_request else issue.body or ""

    def commit(self, sha: str) -> Commit | None:
        path = f"{self._path}/{'' if self.server.is_github else 'git/'}commits/{sha}"
        try:
            return self.get(path, Commit, **self._briefly)
        except ForgeError as error:
            if error.status in (404, 422):
                return None
            raise

    def commits(self, pull: Pull) -> list[Commit]:
        """Oldest first."""
        if pull.number not in self._commits:
            listed = list(self.each(f"{self._path}/pulls/{pull.number}/commits", Commit, **self._briefly))
            self._commits[pull.number] = listed if self.server.is_github else listed[::-1]
        return self._commits[pull.number]

    def reviews(self, pull: Pull) -> list[Review]:
        """Those that were submitted, by anyone but its author."""
        reviews = self.each(f"{self._path}/pulls/{pull.number}/reviews", Review)
        return [review for review in reviews if review.state not in _UNSUBMITTED and review.user != pull.user]

    def is_green(self, sha: str) -> bool | None:
        """By the last word of each check. None where there is no check, or one has not ended and none has failed."""
        statuses = self.each(f"{self._path}/commits/{sha}/statuses", _Status)
        latest = {each.context: each.state or each.status for each in sorted(statuses, key=lambda each: each.id)}
        states: list[str | None] = list(latest.values())
        if self.server.is_github:  # Its Actions report as check runs, and Gitea's as statuses.
            pages = self.pages(f"{self._path}/commits/{sha}/check-runs", _CheckRuns)
            states += [run.conclusion for page in pages for run in page.check_runs]
        if any(state in _RED for state in states):
            return False
        return True if states and all(state in _GREEN for state in states) else None

    def revert_of(self, merge: str, at: datetime, days: int, pull: Pull | None = None) -> str | None:
        """The commit that took a merge back within so many days, going by what git and the forges write in one."""
        own = self.commits(pull) if pull else []
        merged, messages = {merge, *(commit.sha for commit in own)}, {commit.commit.message.strip() for commit in own}
        by_number = pull and re.compile(
            rf'^Reverts (?:{re.escape(self.name)})?#{pull.number}\b|\ARevert "(?!Revert ).*\(#{pull.number}\)"',
            re.IGNORECASE | re.MULTILINE,
        )
        until = at + timedelta(days=days)
        for later in self._history(pull.base.ref if pull else self.about.default_branch, at - _CLOCK_SLACK, until):
            text = later.commit.message
            # A pull request may have reverted one of its own commits, and a squash or a rebase repeats that message.
            if later.sha in merged or text.strip() in messages:
                continue
            names_it = any(sha.startswith(named.lower()) for named in _REVERTED_COMMIT.findall(text) for sha in merged)
            in_time = later.commit.committer is None or later.commit.committer.date <= until
            if in_time and (names_it or (by_number and by_number.search(text))):
                return later.sha
        return None

    def _history(self, branch: str, since: datetime, until: datetime) -> Iterator[Commit]:
        query = {"sha": branch, "since": _timestamp(since), "until": _timestamp(until), **self._briefly}
        try:
            yield from self.each(f"{self._path}/commits", Commit, **query)
        except ForgeError as error:
            if error.status != 404 or branch == self.about.default_branch:
                raise
            # A branch that took a pull request is often merged in its turn, and deleted.
            yield from self._history(self.about.default_branch, since, until)


def _timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
