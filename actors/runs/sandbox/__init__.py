"""One allow-list policy, and two back ends that enforce it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actors.runs.sandbox.bubblewrap import INSIDE, Bubblewrapped
from actors.runs.sandbox.landlock import Reaped
from actors.runs.sandbox.layout import Layout
from actors.runs.sandbox.policy import Policy
from protocol.process import Process
from protocol.records import Backend


@dataclass(frozen=True)
class Sandbox:
    """One trial's folders under a policy."""

    backend: Backend
    policy: Policy
    host: Layout

    @property
    def inside(self) -> Layout:
        """The same folders, as the agent sees them."""
        return INSIDE if self.backend == "bubblewrap" else self.host

    def process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        """The environment is built from empty, and the reserved names go in last."""
        inside = self.inside
        places: dict[str, Path] = {
            "HOME": inside.home,
            "TMPDIR": inside.temp,
            "PWD": inside.workspace,
            "HARNESS_FIXTURES": inside.fixtures,
        }
        env = {**self.policy.locale, **env, "PATH": self.policy.path, **{k: str(v) for k, v in places.items()}}
        if self.backend == "bubblewrap":
            return Bubblewrapped(argv, env, self.policy, self.host)
        return Reaped(argv, env, self.policy if self.backend == "landlock" else None, self.host)
