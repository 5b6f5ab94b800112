"""[harness.*.distill] and [distill]: where proven skills are proposed."""

from pathlib import Path

import msgspec

from protocol.config.models import check_url
from protocol.files.decoding import Count, Positive, Table, Text
from protocol.secrets import check_reference, resolve


class DistillConfig(Table, frozen=True, kw_only=True):
    to: Text | None = None  # A [skill_repo], or a repository's URL.
    harnesses: tuple[Text, ...] = msgspec.field(default=("*",), name="from")
    eval_targets: tuple[Text, ...] = ()
    reviewers: tuple[Text, ...] = ()
    labels: tuple[Text, ...] = ()
    branch_prefix: str = "distill/"
    max_open: Positive = 3
    min_repos: Positive = 1
    revert_window_days: Count = 7
    forge_url: str | None = None
    env_file: str | None = None
    forge_token: str | None = None

    def __post_init__(self) -> None:
        check_url(self.forge_url, "forge_url")
        check_reference(self.forge_token, self.env_file, "forge_token")
        if self.forge_token and not (self.to or self.forge_url):
            raise ValueError("`forge_token` needs `to` or `forge_url`, which says the one server that may be sent it")

    def read_token(self) -> str | None:
        return resolve(self.forge_token, Path(self.env_file)) if self.forge_token and self.env_file else None
