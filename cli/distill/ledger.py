"""Links runs to the pull requests that hold their commits, and counts what happened there."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from cli.vcs.forge.client import ForgeError
from cli.vcs.forge.repository import Commit, Pull, Repository
from protocol.messages.ledger import CommittingRun, PullOutcome
from protocol.records import Run, subject_digest


class Unlinked(Exception):
    """Why a run has no pull request."""


class Ledger:
    """For the runs of one repository. The forge is asked about each pull request once."""

    def __init__(self, repository: Repository, runs: Sequence[CommittingRun], window_days: int) -> None:
        self._repository = repository
        self._window_days = window_days
        unsettled = (entry.run.started_at for entry in runs if not (entry.pull and entry.pull.settled))
        self._since = min(unsettled, default=0.0)
        self._outcomes: dict[int, PullOutcome] = {}

    def outcome(self, entry: CommittingRun) -> PullOutcome:
        if entry.pull is None:
            return self._outcome(self._link(entry.run).number)
        if entry.pull.settled:
            return entry.pull
        # A link is kept, since a later rebase leaves the run's own commits in no pull request.
        outcome = self._outcome(int(entry.pull.pull_url.rpartition("/")[2]))
        if outcome.state == "closed":  # Another request may have taken its place.
            with suppress(Unlinked):
                return self._outcome(self._link(entry.run).number)
        return outcome

    def _outcome(self, number: int) -> PullOutcome:
        if number not in self._outcomes:
            try:
                self._outcomes[number] = self._count(self._repository.pull(number))
            except ForgeError as error:
                # Asking for `about` raises in its turn if it is the whole repository that cannot be seen.
                if error.status == 404 and self._repository.about:
                    raise Unlinked(f"pull request {number} can no longer be read") from None
                raise
        return self._outcomes[number]

    @cached_property
    def _recent(self) -> list[Pull]:
        since = self._since - 3600  # The forge's clock is not ours.
        return list(itertools.takewhile(lambda pull: pull.updated_at.timestamp() >= since, self._repository.pulls()))

    def _candidates(self, run: Run) -> Iterator[list[Pull]]:
        """The likeliest first, since each costs a request."""
        yield [pull for pull in self._recent if pull.head.ref == run.git_branch or pull.head.sha in run.commits]
        for sha in reversed(run.commits):
            yield self._repository.pulls_with_commit(sha)
        yield self._recent

    def _link(self, run: Run) -> Pull:
        for candidates in self._candidates(run):
            holding = [p for p in candidates if any(_is_of(run, c, p) for c in self._repository.commits(p))]
            holding = [pull for pull in holding if pull.head.ref == run.git_branch] or holding
            holding = [pull for pull in holding if pull.outcome != "closed"] or holding
            if len(holding) > 1:
                raise Unlinked(f"its commits are in {len(holding)} pull requests")
            if holding:
                return holding[0]
        raise Unlinked("no pull request holds its commits")

    def _count(self, pull: Pull) -> PullOutcome:
        repository, reverted, settled = self._repository, None, False
        if pull.merged_at and pull.merge_commit_sha:
            reverted = repository.revert_of(pull.merge_commit_sha, pull.merged_at, self._window_days, pull) is not None
        if pull.state != "open":
            waited = datetime.now(UTC) - (pull.merged_at or pull.updated_at) > timedelta(days=self._window_days)
            settled = bool(reverted) or waited
        return PullOutcome(
            pull_url=pull.html_url,
            state=pull.outcome,
            review_rounds=len({review.commit_id for review in repository.reviews(pull)}),
            red_to_green=red_to_green(repository.is_green(commit.sha) for commit in repository.commits(pull)),
            reverted=reverted,
            settled=settled,
        )


def _is_of(run: Run, commit: Commit, pull: Pull) -> bool:
    """An amend or a rebase keeps the second at which a commit was authored. Its branch or its subject confirms that."""
    authored_at = commit.commit.author and commit.commit.author.date.timestamp()
    subject = subject_digest(commit.commit.message)
    return commit.sha in run.commits or any(
        trait.authored_at == authored_at and (pull.head.ref == run.git_branch or trait.subject == subject)
        for trait in run.commit_traits
    )


def red_to_green(commits: Iterable[bool | None]) -> int | None:
    """How often a green commit followed a red one. Commits with no result are passed over."""
    known = [green for green in commits if green is not None]
    return sum(after and not before for before, after in itertools.pairwise(known)) if known else None
