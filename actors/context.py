"""What every actor is started with."""

from dataclasses import dataclass
from pathlib import Path

from actors.mail import Post
from protocol.config import Config


@dataclass(frozen=True)
class Context:
    post: Post
    config: Config
    state: Path
    scratch: Path  # Where workspaces are made, outside the state directory.
    gateway_url: str
