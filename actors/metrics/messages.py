"""What other actors tell the metrics, with `Post.tell`, which never waits."""

from protocol.messages import Request


class SearchDegraded(Request[None], frozen=True):
    to = "metrics"
    reason: str
