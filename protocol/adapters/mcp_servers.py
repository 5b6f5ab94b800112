"""An MCP server that an agent is given, in no agent's own spelling."""

import re
from collections.abc import Callable, Mapping

from protocol.records import Record
from protocol.secrets import secrets_among

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)


class McpServer(Record, frozen=True, kw_only=True):
    """It has a command or a URL. Any of its texts may hold `${NAME}` or `${NAME:-default}`, such as `${HOME}`."""

    command: tuple[str, ...] = ()  # It runs in the trial's sandbox, and speaks on standard input and output.
    env: dict[str, str] = {}
    url: str = ""  # Streamable HTTP.
    headers: dict[str, str] = {}

    def texts(self) -> tuple[str, ...]:
        return (*self.command, *self.env.values(), self.url, *self.headers.values())

    def needed_variables(self) -> list[str]:
        return [found[1] for text in self.texts() for found in _VARIABLE.finditer(text) if found[2] is None]

    def written_secrets(self) -> dict[str, str]:
        """Those that stand in it as they are, and not as a variable."""
        headers = {f"{name}_TOKEN" if name.lower() == "authorization" else name: v for name, v in self.headers.items()}
        found = secrets_among(self.env | headers | {"url": self.url})
        return {name: value.removeprefix("Bearer ") for name, value in found.items() if not _VARIABLE.search(value)}

    def filled(self, variables: Mapping[str, str]) -> "McpServer":
        def value(found: re.Match[str]) -> str:
            return variables.get(found[1], found[0] if found[2] is None else found[2])

        return self.with_texts(lambda text: _VARIABLE.sub(value, text))

    def with_texts(self, change: Callable[[str], str]) -> "McpServer":
        return McpServer(
            command=tuple(map(change, self.command)),
            env={name: change(text) for name, text in self.env.items()},
            url=change(self.url),
            headers={name: change(text) for name, text in self.headers.items()},
        )

    def as_json(self, url_key: str = "url") -> dict[str, object]:
        """As most agents' settings spell it."""
        if self.url:
            return {url_key: self.url, "headers": self.headers}
        return {"command": self.command[0], "args": list(self.command[1:]), "env": self.env}

    @property
    def transport(self) -> str:
        return "http" if self.url else "stdio"
