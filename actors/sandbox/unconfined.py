"""Running with no sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from actors.sandbox.backend import Plan, Sandbox
from actors.sandbox.reaped import Reaped
from actors.sandbox.toolchain_settings import for_java
from protocol.system.process import Process


class NoSandbox(Sandbox):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        if self.network.mode == "public":
            self.network = replace(self.network, mode="host")

    def _settings_for_tools(self) -> dict[str, str]:
        return for_java(self.inside.home, self._temp())

    def _process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return Reaped(argv, env, self.host.workspace)
