"""[cluster]."""

from urllib.parse import urlsplit

from protocol.files.decoding import Table, Text
from protocol.system.confinement import place_of

DEFAULT_PORT = 8786


class ClusterConfig(Table, frozen=True, kw_only=True):
    scheduler: Text
    ca_file: Text
    cert_file: Text
    key_file: Text
    env_file: str | None = None  # On a worker, it takes the place of every target's.

    def __post_init__(self) -> None:
        if not self.scheduler.startswith("tls://"):
            raise ValueError(
                "`scheduler` must start with tls://, on loopback too: "
                "a trial shares the network, and whoever reaches a worker can run code on it"
            )
        try:
            self.host_and_port()
        except ValueError:
            raise ValueError(f"`scheduler` must look like tls://HOST:{DEFAULT_PORT}") from None

    def host_and_port(self) -> tuple[str, int]:
        host, port = host_and_port(self.scheduler.removeprefix("tls://"))
        return host, port or DEFAULT_PORT

    @property
    def address(self) -> str:
        return tls_address(*self.host_and_port())


def host_and_port(text: str) -> tuple[str, int | None]:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname or parts.username or parts.path.strip("/"):
        raise ValueError(text)
    return parts.hostname, parts.port


def tls_address(host: str, port: int) -> str:
    return f"tls://{place_of(host, port)}"
